"""The kernels against their plain loops. Only this file is quick enough for CI."""


def test_the_kernels_agree_with_plain_loops(arm):
    # Only the integer kernels differ between the two CPUs.
    tests = "*" if arm.cpu == "cortex-a72" else "Integer*:Block*"
    report = arm.run(arm.build / "tests" / "kernel_tests", "--gtest_brief=1", f"--gtest_filter={tests}").stdout
    assert "PASSED  ] 0 tests" not in report
