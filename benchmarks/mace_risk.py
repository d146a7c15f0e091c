"""Training the default MACE risk model on a cohort of the paper's size, and scoring with it."""

import time

from pacsnode import sdk
from pacsnode.learning.modelfile import card_for
from pacsnode_mace.modelling.settings import Training
from pacsnode_mace.modelling.training import train
from pacsnode_mace.risk import scoring
from pacsnode_mace.simulation import simulated_cohort


def timed(title, work, target=""):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{title}: {wall:.1f} s, {cpu:.1f} s of CPU{target}")
    return result


if __name__ == "__main__":
    samples = simulated_cohort.cohort(1000)
    title = "234 patients, 100 splits, with the report"
    trained = timed(title, lambda: train(samples, Training()), " (target 120)")
    timed("The same with Cox models", lambda: train(samples, Training(regression="cox")))
    card = card_for(trained, "mace", "1", {}, {})
    model = sdk.Model("benchmark", card, trained.values, trained.arrays)
    findings = sdk.Findings(data=samples[0].data)
    timed("A score and its page", lambda: scoring.score(sdk.Case({}), findings, model))
