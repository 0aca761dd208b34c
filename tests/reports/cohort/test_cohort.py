import json
import random
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit
from sklearn import metrics

from marc_engine.cases import Calibration, Case, Outcome, Routing, Task
from marc_engine.cases.equations import Threshold, Uncertainty
from marc_engine.cases.outcome import TaskDecision
from marc_engine.errors import InputError
from marc_engine.reports import Method
from marc_engine.reports.cohort import Cohort, evaluate, fit, routing, to_json
from marc_engine.reports.cohort.cohort import Answers
from marc_engine.reports.cohort.scores import card, changes, scores
from tests.cases.standins import SICK, Words, case, codes, orchestrator

METHOD = Method(draws=200)


def synthetic(count, seed):
    """The first finding gives the model its answer, which is right where the confidence is over 0.5."""
    dice = random.Random(seed)
    for n in range(count):
        sick, confidence = dice.random() < 0.5, dice.uniform(0.1, 1)
        says = sick if confidence > 0.5 else dice.random() < 0.5
        chance = 0.55 if n % 10 == 0 else dice.uniform(0.65, 1) if says else dice.uniform(0, 0.35)
        about = {"age": dice.choice([40, 65, 84.9, 85, None]), "sex": dice.choice(["female", "male"])}
        findings = f"study shows chance={chance:.3f}", f"study shows {dice.choice(['a', 'b c', 'd e f'])}"
        yield case(f"c{n}", *findings, confidence=confidence, labels={"sick": sick}, **about)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with orchestrator(tmp_path_factory.mktemp("cohort"), ablate=True) as each:
        each.assess_all([*synthetic(300, 0), case("unlabelled")])
        return each.store.folder


@pytest.fixture(scope="module")
def cohort(folder):
    return Cohort.load(folder)


@pytest.fixture(scope="module")
def report(cohort):
    return json.loads(json.dumps(to_json(evaluate(cohort, METHOD, threshold=0.35)), allow_nan=False))


@pytest.fixture(scope="module")
def columns(cohort):
    rows = [
        (one.labels["sick"], each.decisions[0].probability, each.uncertainty.total)
        for one, each in zip(cohort.cases, cohort.outcomes, strict=True)
    ]
    label, chance, total = np.array(rows).T
    return label == 1, chance, chance >= 0.5, total


def test_the_scores_are_scikit_learns(report, columns):
    label, chance, said, _ = columns
    found = report["tasks"]["sick"]["card"]["scores"]
    assert {name: each["value"] for name, each in found.items()} == approx(
        {
            "auroc": metrics.roc_auc_score(label, chance),
            "f1": metrics.f1_score(label, said),
            "recall": metrics.recall_score(label, said),
            "specificity": metrics.recall_score(~label, ~said),
            "precision": metrics.precision_score(label, said),
            "npv": metrics.precision_score(~label, ~said),
            "accuracy": metrics.accuracy_score(label, said),
        }
    )
    wilson = stats.binomtest(int((label & said).sum()), int(label.sum())).proportion_ci(method="wilson")
    assert found["recall"]["interval"] == approx(list(wilson))
    (low, high), accuracy = found["accuracy"]["interval"], found["accuracy"]["value"]
    assert high - low == approx(2 * 1.96 * (accuracy * (1 - accuracy) / 300) ** 0.5, rel=0.25)
    assert (report["n"], report["unlabelled"]) == (300, 1)


def test_routing_by_uncertainty_is_apart_from_forced_escalation(report, columns):
    label, _, said, total = columns
    over, fixed = total > 0.35, report["by_uncertainty"]["fixed"]
    assert fixed["escalated"] == over.sum()
    assert fixed["air"] == approx(
        metrics.f1_score(label[~over], said[~over]) / metrics.f1_score(label[over], said[over])
    )
    right = 1.0 * (label == said)
    assert fixed["p"] == approx(stats.mannwhitneyu(right[~over], right[over], alternative="greater").pvalue)
    assert report["reasons"] == {"borderline": 30, "uncalibrated": 300}
    assert report["escalation"]["forced"]["share"] == 0.1
    assert (report["escalation"]["as routed"]["share"], report["escalation"]["as routed"]["air"]) == (1, None)
    assert report["by_parts"]["confidence only"]["air"] > 1.3 > report["by_parts"]["conflict only"]["air"]


def test_the_adaptive_threshold_follows_the_labels_of_what_it_escalates(cohort):
    learnt = routing.adaptive(cohort, np.ones(300), Threshold(0.5, 1), seed=0)
    assert learnt.threshold == approx(0.5 + 0.001 * (300 - 2 * cohort.wrong.sum()))
    assert routing.adaptive(cohort, np.zeros(300), Threshold(0.5, 1), seed=0).threshold == 0.5


def test_the_ablations_show_which_finding_matters(report):
    rows = report["tasks"]["sick"]["by_modality"]
    assert list(rows) == ["language model alone", "only ecg", "only echo", "all findings"]
    assert rows["only echo"]["scores"]["auroc"] == 0.5
    assert rows["only echo"]["changes"]["f1"] == {"value": 0, "interval": None, "p": None}
    gain = rows["only ecg"]["changes"]["auroc"]
    assert gain["value"] == approx(rows["all findings"]["scores"]["auroc"] - 0.5) and gain["p"] == approx(
        2 / 201
    )


def test_the_bootstrap_test_rarely_tells_equal_models_apart():
    dice, found = np.random.default_rng(0), []
    for _ in range(100):
        label = 1.0 * dice.integers(2, size=80)
        one, other = (Answers(label, 0.2 * label + dice.uniform(0, 0.8, 80)) for _ in range(2))
        found.append([each.p for each in changes(one, other, METHOD).values()])
    assert ((np.array(found) < 0.05).mean(0) < 0.12).all() and ((np.array(found) < 0.5).mean(0) > 0.35).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_change_in_f1_has_the_p_of_an_exact_permutation_test(seed):
    label, old, new = np.random.default_rng(seed).random((3, 10)) < 0.6

    def change(before, after, axis):
        f1 = [2 * (said * label).sum(axis) / (said.sum(axis) + label.sum()) for said in (before, after)]
        return f1[1] - f1[0]

    expected = stats.permutation_test((1.0 * old, 1.0 * new), change, permutation_type="samples")
    found = changes(Answers(1.0 * label, 1.0 * new), Answers(1.0 * label, 1.0 * old), METHOD)["f1"]
    assert (found.value, found.p) == approx((expected.statistic, expected.pvalue))


def test_four_better_decisions_against_none_are_no_clear_difference():
    label = np.arange(60) % 2 * 1.0
    worse = np.r_[1 - label[:4], label[4:]]
    found = changes(Answers(label, label), Answers(label, worse), METHOD)
    assert (found["f1"].p, found["f1"].interval, found["auroc"].interval) == (approx(0.125), None, None)


def test_an_undefined_score_of_a_cohort_says_why():
    found = to_json(card(Answers(np.ones(3), np.array([0.9, 0.8, 0.1])), METHOD))["scores"]
    assert "no case is negative" in found["specificity"]["why"] and "why" not in found["recall"]


def test_subgroups_use_the_papers_ages_and_fishers_test(report, cohort, columns):
    label, _, said, _ = columns
    groups, female = (
        report["tasks"]["sick"]["subgroups"],
        np.array([each.sex == "female" for each in cohort.cases]),
    )
    assert groups["male"]["p"] == approx(
        stats.fisher_exact(metrics.confusion_matrix(female, label == said)).pvalue
    )
    ages = [each.age for each in cohort.cases]
    counts = [each["n"] for name, each in groups.items() if name.startswith("age")]
    assert (
        counts == [ages.count(age) for age in (40, 65, 84.9, 85, None)] and groups["age missing"]["p"] is None
    )


def test_an_undecided_case_is_wrong_and_an_undefined_score_is_missing():
    found = scores(Answers(np.array([1, 1, np.nan]), np.array([0.9, np.nan, 0.1])))
    assert (found["recall"], found["auroc"], found["specificity"]) == (0.5, None, None)
    assert routing.ratio(Answers(np.ones(2), np.array([0.9, 0.1])), np.array([False, True])).air is None


def test_a_cohort_has_the_latest_assessment_of_each_case_with_one_setup(tmp_path):
    cases = list(synthetic(3, 0))
    with orchestrator(tmp_path, step_tokens=5) as each:
        each.assess_all(cases)
    with orchestrator(tmp_path) as each:
        each.assess(cases[0])
        each.assess(replace(cases[0], age=3))
    cohort = Cohort.load(tmp_path)
    assert ([each.age for each in cohort.cases], cohort.left_out) == ([3], 4)
    json.dumps(to_json(evaluate(cohort, METHOD)), allow_nan=False)
    with pytest.raises(InputError, match="whatever the threshold"):
        fit(cohort, embedder=Words())


def test_a_fitted_threshold_keeps_its_risk_on_new_cases_of_its_kind_only(cohort, tmp_path):
    fit(cohort, risk=0.15, embedder=Words()).save(tmp_path / "c.json")
    fitted = Calibration.load(tmp_path / "c.json")
    vectors = Words().embed([finding.text for each in cohort.outcomes for finding in each.findings])
    mean = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).mean(0)
    assert fitted.mu == approx(mean / np.linalg.norm(mean), abs=1e-5)

    cases = list(synthetic(200, 1))
    with orchestrator(tmp_path / "new", routing=Routing(calibration=fitted)) as each:
        outcomes = each.assess_all(cases)
        others = each.assess_all([case("one finding"), case("x", "a", "b", tasks=[Task("other", "Other?")])])
    kept = [
        (o.decisions[0].probability >= 0.5) != c.labels["sick"]
        for c, o in zip(cases, outcomes, strict=True)
        if not o.escalated
    ]
    assert len(kept) > 80 and np.mean(kept) <= 0.15
    assert [codes(each) for each in others] == [["uncalibrated"]] * 2
    with pytest.raises(InputError, match="fitted with the prompts version 2 with 64 tokens"):
        orchestrator(tmp_path / "new", routing=Routing(calibration=fitted), step_tokens=9)


def test_a_calibration_covers_only_the_ages_sexes_and_examinations_that_it_was_fitted_on(cohort, tmp_path):
    like = case("like", "study shows a", "study shows a", confidence=0.99, age=60, sex="male")
    pathology = [replace(each, modality="pathology") for each in like.examinations]
    changes = [{"age": 0.2}, {"age": 101}, {"sex": "other"}, {"examinations": pathology}]
    with orchestrator(tmp_path, routing=Routing(calibration=fit(cohort, 0.15, embedder=Words()))) as each:
        assert not each.assess(like).escalated
        outcomes = each.assess_all(replace(like, id=str(change), **change) for change in changes)
    assert [codes(each) for each in outcomes] == [["uncalibrated"]] * 4
    assert "no case with an age like 0.2" in outcomes[0].reasons[0].text


def test_alpha_takes_out_shared_phrasing_that_hides_a_disagreement(tmp_path):
    dice, shared = random.Random(0), "the study was reviewed and shows " * 2
    cases = [
        case(
            str(n), shared + "a", shared + "baa"[n % 3], confidence=dice.random(), labels={"sick": n % 3 > 0}
        )
        for n in range(120)
    ]
    with orchestrator(tmp_path) as each:
        before = each.assess_all(cases)[0]
    fitted = fit(Cohort.load(tmp_path), embedder=Words())
    with orchestrator(tmp_path, routing=Routing(calibration=fitted)) as each:
        after = each.assess(cases[0])
    assert (
        fitted.alpha == -0.9
        and before.uncertainty.conflict == approx(0.02)
        and after.uncertainty.conflict > 0.3
    )


def leaning(count, seed):
    """The model ranks well, but its log odds are twice too wide and 6 too low. No store is needed."""
    dice = np.random.default_rng(seed)
    odds, unsure = dice.normal(0, 3, count), dice.random(count)
    sick = dice.random(count) < np.where(unsure > 0.8, 0.5, expit(odds))
    cases = [Case(str(n), tasks=[SICK], labels={"sick": bool(each)}) for n, each in enumerate(sick)]
    outcomes = [
        Outcome(one.id, (TaskDecision(SICK, raw),), (), {}, Uncertainty(part, total=part))
        for one, raw, part in zip(cases, expit(2 * odds - 6).tolist(), unsure.tolist(), strict=True)
    ]
    return Cohort(cases, outcomes, {})


def routed(cohort, routing):
    pairs = zip(cohort.cases, cohort.outcomes, strict=True)
    return replace(cohort, outcomes=[routing.applied(routing.start, *pair) for pair in pairs])


def test_a_calibration_takes_out_a_lean_and_weighs_the_confidence_beside_the_margin():
    fitted, new = fit(leaning(1500, 0)), leaning(2000, 1)
    slope, intercept = fitted.curves.tasks[SICK.question]
    assert -intercept / slope == approx(-6, abs=1)
    after = routed(new, Routing(calibration=fitted))
    assert after.wrong.mean() < new.wrong.mean() - 0.08
    assert (after.uncalibrated["sick"].probability == new.answers["sick"].probability).all()
    chance, margin = [o.error_chance for o in after.outcomes], abs(after.answers["sick"].probability - 0.5)
    assert np.mean(chance) == approx(after.wrong.mean(), abs=0.04)
    assert metrics.roc_auc_score(after.wrong, chance) > metrics.roc_auc_score(after.wrong, -margin) + 0.02
    report = evaluate(after, Method(draws=10))
    assert min(report.by_decision[name].air for name in ("chance of an error", "margin")) > 1.2
    assert "as the paper's did" in report.threshold_source
    assert fit(routed(leaning(1500, 0), Routing(calibration=fitted))) == fitted

    by_hand = routed(new, Routing(0.5, fitted))
    assert (by_hand.wrong == after.wrong).all()
    assert all(("uncertainty" in codes(o)) == (o.uncertainty.total > 0.5) for o in by_hand.outcomes)


def test_the_guarantee_holds_over_samples_of_patients_even_with_no_margin():
    new, risks = leaning(1500, 100), []
    for seed in range(12):
        after = routed(new, Routing(calibration=fit(leaning(300, seed), risk=0.2), margin=0))
        passed = np.array([not each.escalated for each in after.outcomes])
        risks += [after.wrong[passed].mean()] if passed.any() else []
    assert len(risks) >= 6 and (np.array(risks) > 0.2).sum() <= 2


def test_too_few_patients_are_refused():
    with pytest.raises(InputError, match=r"20 of the 30 patients can test a threshold.*at least 22"):
        fit(leaning(30, 0))


def test_no_threshold_is_fitted_where_the_model_guesses(cohort):
    dice = random.Random(0)
    guessed = replace(
        cohort, cases=[replace(each, labels={"sick": dice.random() < 0.5}) for each in cohort.cases]
    )
    fitted = fit(guessed, embedder=Words())
    assert fitted.threshold is None and Routing(calibration=fitted).start is None


def test_report_and_calibrate_take_a_store(folder, tmp_path, marc, monkeypatch):
    status, out, _ = marc("report", folder, "--draws", 50, "--html", tmp_path / "r.html")
    for shown in (out, (tmp_path / "r.html").read_text()):
        assert (
            status == 0 and "Routing by uncertainty alone" in shown and "sick, by weight annotation" in shown
        )
    assert (
        json.loads(marc("report", folder, "--json", "--draws", 50, "--threshold", 0.3)[1])["threshold"] == 0.3
    )
    assert "--figures is for runs" in marc("report", folder, "--figures", tmp_path)[2]
    monkeypatch.setattr("marc_engine.reports.cohort.fitting.load_embedder", lambda _: Words())
    status, out, _ = marc("calibrate", folder, "--risk", 0.15, "--out", tmp_path / "c.json")
    assert f"threshold of {Calibration.load(tmp_path / 'c.json').threshold:.4f}, at most 15%" in out
