"""Matching a stored study and carrying out a run. Either may be repeated without harm."""

import logging
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from pacsnode.child_process import Interrupted, Limits, isolated
from pacsnode.execution import results, work
from pacsnode.execution.study_matching import Matched, match_study
from pacsnode.imaging import REVISION
from pacsnode.matching.job import Job
from pacsnode.matching.plans import Plan, status_of
from pacsnode.plugins.profiles import Profile
from pacsnode.problems import Failed, Problem, Reason, is_disk_full
from pacsnode.runs import holds, models, releases, removed, slots, studies
from pacsnode.runs.context import Context
from pacsnode.service.heartbeat import Member
from pacsnode.states import Status
from pacsnode.store import agenda, integrity, workers
from pacsnode.store.deletion import pending
from pacsnode.store.index.tables import Run, Study

log = logging.getLogger(__name__)

_MOST_INTERRUPTIONS = 5
_RETRY = "Then run `pacsnode retry {}`."


@dataclass(frozen=True)
class Steps(Context):
    member: Member

    def match(self, study_id: int) -> None:
        if self.store.is_shared and self._is_outdated():
            with self.store.writing() as session:
                agenda.schedule(session, "match", study_id, delay_s=1)  # for the newer node
            return
        if removed.defer_match(self.store, study_id):
            return
        with self.store.reading() as session:
            study = session.get(Study, study_id)
            # While this job was in the queue, the study was purged or more of it came.
            if study is None or agenda.is_settling(session, study):
                return
            revision, matching = study.revision, self._matching(session, study)
            is_own_change = study.changed_revision > study.matched_revision
        try:
            plans, overview = isolated(matching, Limits(), should_stop=self.stopping.is_set)
        except Interrupted:
            with self.store.writing() as session:
                agenda.schedule(session, "match", study_id, delay_s=60)
            log.warning("match_interrupted study=%d", study_id)
            return
        except Problem as problem:
            message = f"The study cannot be read. {problem.reason.message}"
            reason = Reason(
                problem.reason.code, message, "Correct that, then run `pacsnode retry`."
            )
            plans = [
                Plan(name, "", "the study", Status.FAILED, None, reason) for name in self.profiles
            ]
            overview = {}
        with self.store.writing() as session:
            study = session.get(Study, study_id)
            if study and study.revision == revision:  # otherwise a later match is on the agenda
                if is_own_change and (study.can_pair or overview.get("can_pair")):
                    for other in studies.of_same_day(session, study):
                        agenda.partner_changed(session, other)
                study.can_pair = overview.pop("can_pair", False)
                study.matched_revision, study.overview = revision, overview
                study.is_match_deferred = False
                slots.reconcile(session, study, plans, self.profiles)
                log.info("study_matched study=%d slots=%d", study_id, len(plans))

    def _is_outdated(self) -> bool:
        with self.store.reading() as session:
            return bool(self.member.compare(session))

    def _matching(self, session: Session, study: Study) -> partial[Matched]:
        root, stored = self.store.root, partial(studies.stored, self.store, session)
        others = [stored(each) for each in studies.of_same_day(session, study) if each.can_pair]
        profiles = {
            name: models.with_active(session, root, each) for name, each in self.profiles.items()
        }
        site = releases.site_of(self.config)
        return partial(match_study, site, stored(study), others, profiles)

    def run(self, run_id: int) -> None:
        with self.store.writing() as session:
            run = session.get(Run, run_id)
            if run is None or (run.status, run.worker) != (Status.QUEUED, self.member.name):
                return
            profile = self.profiles.get(run.slot.profile)
            job = Job.from_json(run.job)
            if profile is None:
                slots.retire(
                    run, Status.CANCELLED, Reason("profile_off", "Its profile was switched off.")
                )
            if not (profile and self._claim(session, run, job, profile)):
                return
            terms = releases.terms_for(run, profile.settings.review)
        try:
            with self.store.workspace() as workspace:
                self._carry_out(run, job, terms, profile, workspace)
        except Interrupted:
            self._put_back(run)
        except Exception as error:  # a full disk is waited out, however long it lasts
            self._put_back(run, delay_s=30, counts=not is_disk_full(error))
            raise

    def _carry_out(
        self, run: Run, job: Job, terms: work.Terms, profile: Profile, workspace: Path
    ) -> None:
        findings, release = workspace / "findings", workspace / "release"
        findings.mkdir()
        site = releases.site_of(self.config)
        if run.has_result:
            kept = self.store.root / str(run.folder)
            task = partial(work.release_again, site, job, terms, kept, release)
        else:
            task = partial(work.run_job, site, job, terms, findings, release, self._measured(run))
        try:
            releases.require_sound(self.store, job, run.folder if run.has_result else None)
            should_stop = partial(self._is_unwanted, run)
            outcome = isolated(task, profile.limits, findings / "log.txt", should_stop)
        except Problem as problem:
            if is_disk_full(problem):
                raise
            self._finish(run, profile, findings, problem)
        else:
            self._finish(run, profile, findings, (outcome, release))

    def _measured(self, run: Run) -> Path | None:
        """What an earlier run measured of the same inputs in the same way."""
        same = {"slot_id": run.slot_id, "measure_key": run.measure_key, "has_result": True}
        with self.store.reading() as session:
            folder = session.scalar(select(Run.folder).filter_by(**same))
        if folder is None or integrity.check(self.store, integrity.files_of(self.store, folder)):
            return None
        measured = results.measured_in(self.store.root / folder)
        return measured if measured.is_dir() else None

    def _claim(self, session: Session, run: Run, job: Job, profile: Profile) -> bool:
        version = profile.analysis and profile.analysis.version
        if not run.has_result and (job.version, job.imaging_revision) != (version, REVISION):
            agenda.study_changed(session, run.slot.study)  # which makes a run for this version
            run.worker = None
            return False
        if run.interruptions >= _MOST_INTERRUPTIONS:
            message = f"It was killed {run.interruptions} times, perhaps for want of memory."
            action = f"Look in the system's log. {_RETRY.format(run.id)}"
            run.set(Status.FAILED, Reason("interrupted", message, action))
            return False
        run.attempts += 1
        run.started_at = time.time()
        run.set(Status.RUNNING)
        return True

    @staticmethod
    def _if_still_mine(session: Session, claim: Run) -> Run | None:
        mine = {"status": Status.RUNNING, "attempts": claim.attempts, "worker": claim.worker}
        return session.scalar(select(Run).filter_by(id=claim.id, **mine))

    def _is_unwanted(self, claim: Run) -> bool:
        if self.stopping.is_set():
            return True
        with suppress(OperationalError), self.store.reading() as session:
            return self._if_still_mine(session, claim) is None
        return False  # the database may be back before the run ends

    def _put_back(self, claim: Run, delay_s: float = 0, counts: bool = True) -> None:
        """`counts` is whether this is one of the few interruptions that a run is allowed."""
        with self.store.writing() as session:
            if run := self._if_still_mine(session, claim):
                workers.put_back(session, run, counts and not self.stopping.is_set(), delay_s)
            else:
                log.info("run_dropped run=%d reason=claim_lost", claim.id)

    def _finish(
        self, claim: Run, profile: Profile, findings: Path, end: Problem | tuple[work.Outcome, Path]
    ) -> None:
        own = None if claim.has_result else releases.keep(self.store, findings, "runs")
        kept = None if isinstance(end, Problem) else releases.keep(self.store, end[1], "releases")
        with self.store.writing() as session:
            if (run := self._if_still_mine(session, claim)) is None:
                log.info("run_dropped run=%d reason=claim_lost", claim.id)
                for unwanted in filter(None, (kept, own)):
                    shutil.rmtree(self.store.root / unwanted.folder, ignore_errors=True)
                return
            if own:
                pending.enter(session, filter(None, [run.folder]))  # an earlier attempt's log
                run.folder = own.folder
                session.add_all(own.hashes)
            run.finished_at = time.time()
            if isinstance(end, Failed):
                where = f"The log is {self.store.root}/{run.folder}/log.txt."
                action = f"{end.reason.action} {_RETRY.format(run.id)} {where}".strip()
                run.set(Status.FAILED, replace(end.reason, action=action))
            elif isinstance(end, Problem):
                run.set(status_of(end), end.reason)
            elif kept:
                # A contour may have been rejected while this was running.
                outcome = replace(end[0], hold=end[0].hold or holds.doubt(run))
                releases.record(session, run, kept, outcome, self.config.destinations(profile.name))
        reason = f" reason={run.reason_code}" if run.reason_code else ""
        log.info("run_%s run=%d profile=%s%s", run.status, run.id, profile.name, reason)
