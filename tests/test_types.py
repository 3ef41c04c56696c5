"""Users' type checkers see the documented fields, and catch misspelt options."""

from mypy import api

# Each ignored error must really be reported.
PROGRAM = """
import numpy as np
import jdistest as jd

draws, fair = np.array([0, 1, 1]), [0.5, 0.5]
jd.identity_test(draws, fair, key=0).explanation.entries("over")
jd.uniformity_test(["a", "b"], domain_size=2, key=0).marginal_pvalues.min()
jd.closeness_test({"a": 3}, jd.Counts([1, 2]), tolerance=0.1, key=0).lower.item()
jd.monotonicity_test(draws, domain_size=2).start.item()
jd.select(draws, {"fair": fair}).lower_bound.item()
jd.regression_test(draws, draws, kernel=jd.kernels.Matern() + jd.kernels.Periodic()).fitted.max()
jd.simulate.Study(scenario="discrete", replicates=100, search={"target": 0.9}, outcomes="reject")
jd.regression_test(draws, draws, calibration="bootsrap")  # type: ignore[arg-type]
jd.entropy(draws, method="plugin")  # type: ignore[arg-type]
"""


def test_a_program_that_follows_the_manual_checks(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    strict = ["--config-file=", "--warn-unused-ignores", "--follow-imports=silent"]
    report, _, status = api.run([*strict, str(program)])
    assert status == 0, report
