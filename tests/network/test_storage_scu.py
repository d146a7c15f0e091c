import threading

from pynetdicom.association import Association

from pacsnode.config import NodeSettings, Peer
from pacsnode.network.storage_scp import listening
from pacsnode.network.storage_scu import OutgoingInstance, send
from tests.support.studies import ct_study
from tests.support.tools import free_port, wait_for


def test_an_answer_is_not_lost_to_pynetdicoms_other_thread(tmp_path, monkeypatch):
    """That thread is made to look at the worst moment: just after the answer has come."""
    send_c_store, taken = Association.send_c_store, []

    def racing(association, dataset):
        messages, send_msg = association.dimse, association.dimse.send_msg

        def then_look(*arguments):
            send_msg(*arguments)
            wait_for(lambda: not messages.msg_queue.empty(), "the answer")
            thread = threading.Thread(target=lambda: taken.append(messages.get_msg(block=False)))
            thread.start()
            thread.join()

        monkeypatch.setattr(messages, "send_msg", then_look)
        return send_c_store(association, dataset)

    monkeypatch.setattr(Association, "send_c_store", racing)
    study = ct_study()
    objects = [OutgoingInstance(study.instances[0].SOPClassUID, "", study.save(tmp_path)[0])]
    with listening(NodeSettings(port=free_port()), None, lambda *_: None) as port:
        peer = Peer(ae_title="PACSNODE", host="127.0.0.1", port=port, timeout_seconds=10)
        assert [each.kind for each in send("TEST", peer, objects)] == ["stored"]
    assert taken == [(None, None)]
