import pytest

from marc_engine.errors import ModelError, PromptTooLongError
from marc_engine.llm import Completion, Field
from marc_engine.specialists import Examination, load

REPORT = """The ejection fraction is estimated at 33%. The septum measures 1.0 cm.
There is moderate mitral regurgitation. No pericardial effusion. Trace tricuspid regurgitation."""


class Says:
    def __init__(self, abnormal, function="none", cut=False):
        self.fields = {"function": Field(function), "abnormal": Field(abnormal, cut)}

    async def chat(self, messages, reply, sampling):
        return Completion("", [], fields=self.fields)


def read(report, model):
    [result] = load("echo", generator=model).read([Examination(text=report)])
    return result


def test_each_finding_comes_with_its_sentence_and_a_wrong_grading_leaves_only_the_measurement():
    abnormal = 'septal hypertrophy "septum measures 1.0 cm"; moderate mitral regurgitation “Moderate mitral”'
    found = read(REPORT, Says(abnormal, 'reduced systolic function "ejection fraction of 33%"'))
    assert found.text == "Reduced systolic function. Moderate mitral regurgitation."
    assert found.notes == (
        "reduced systolic function: “the ejection fraction is estimated at 33%”",
        "moderate mitral regurgitation: “there is moderate mitral regurgitation”",
        "dropped, as no words bear it out: septal hypertrophy",
    )
    assert (found.measurements, found.unseen) == ("septum measures 1.0 cm", "the images")
    assert found.confidence is None and not (found.warnings or found.left_out)


@pytest.mark.parametrize(
    ("report", "written", "kept"),
    [
        ("Mild MR.", 'mild mitral regurgitation "mild MR"', True),
        ("Mild MR.", "mild mitral regurgitation", False),
        ("Mild MR.", 'mild mitral regurgitation "mild mitral leak"', False),
        ("Mild MR.", 'severe mitral regurgitation "MR"', False),
        ("Mild MR and severe TR.", 'severe mitral regurgitation "mild MR"', False),
        ("Mild MR.", 'mild aortic regurgitation "mild MR"', False),
        ("Mild MR.", 'mitral regurgitation with a flail leaflet "mild MR"', False),
        ("Trace TR.", 'tricuspid regurgitation "TR"', False),
        ("No thrombus or pericardial effusion.", 'pericardial effusion "pericardial effusion"', False),
        ("Pericardial effusion: none.", 'pericardial effusion "pericardial effusion"', False),
        ("No pericardial effusion.", 'no pericardial effusion "no pericardial effusion"', True),
        ("No mass, but a pericardial effusion.", 'no pericardial effusion "pericardial effusion"', False),
        ("The aorta shows a dissection.", 'aortic dissection "dissection"', True),
        ("Dissection of the aorta is not seen.", 'aortic dissection "dissection"', False),
        ("Right ventricular hypertrophy.", 'left ventricular hypertrophy "hypertrophy"', False),
        ("Mild LVH.", 'mild left ventricular hypertrophy "LVH"', True),
        ("EF 60%.", 'reduced systolic function "EF 60%"', False),
        ("EF 60%.", 'normal systolic function "EF 60%"', True),
        ("The LV is normal in size and function.", 'normal systolic function "normal in size"', True),
        ("The RV is normal in size and function.", 'normal systolic function "normal in size"', False),
        ("The root is 3.9 cm.", 'root 3.95 cm "root"', False),
        ("The root is normal.", 'normal "root is normal"', False),
    ],
)
def test_a_finding_stands_only_if_its_words_bear_it_out(report, written, kept):
    found = read(report, Says(written))
    assert (found.text.lower() == written.split(' "')[0] + ".") == kept == (not found.warnings)


def test_what_the_model_passes_over_is_named_and_so_is_a_reply_that_was_cut():
    found = read(
        f"{REPORT} An apical thrombus.", Says('mitral regurgitation "mitral regurgitation"; thr', cut=True)
    )
    assert found.left_out == ("what the report says of thrombus or vegetation", "the whole report")
    assert "thrombus" in found.unseen


def test_a_report_that_the_model_refuses_is_unread_but_the_models_failure_is_raised():
    class Raises:
        def __init__(self, error):
            self.error = error

        async def chat(self, *_):
            raise self.error

    assert read(REPORT, Raises(PromptTooLongError("too long"))).error == "the report's text: too long"
    assert "no words" in read("1.0 %", Says("none")).error
    with pytest.raises(ModelError):
        read(REPORT, Raises(ModelError("it failed")))
