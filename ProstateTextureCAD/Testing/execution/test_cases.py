from prostate_cad import InputError
from prostate_cad.execution.cases import collect_outcomes
from prostate_cad.execution.executors import TaskExecutor
from prostate_cad.io.tables import CaseRow


def test_each_case_fails_alone_with_its_location():
    def divide(case, numerator):
        if case.name == "unusable":
            raise InputError("it has no signal.")
        return numerator / int(case.name)

    cases = [
        CaseRow("2", {}),
        CaseRow("1", {}, location="cases.csv, row 3", error="it names no image."),
        CaseRow("0", {}),
        CaseRow("unusable", {}),
    ]
    with TaskExecutor(1) as executor:
        outcomes = collect_outcomes(executor, "Dividing", divide, cases, 6)
    assert [outcome.case for outcome in outcomes] == cases
    assert [(outcome.value, outcome.message) for outcome in outcomes] == [
        (3, ""),
        (None, "cases.csv, row 3: it names no image."),
        (None, "ZeroDivisionError: division by zero"),
        (None, "it has no signal."),
    ]
