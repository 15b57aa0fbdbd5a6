import pytest


@pytest.mark.parametrize(
    ("requested_level", "expected_output"), [("baseline", "baseline\n"), ("avx9", "cannot run")]
)
def test_environment_variable_selects_simd_level(start_python, requested_level, expected_output):
    process = start_python(
        "import skscene; print(skscene.simd_level())", SKSCENE_SIMD=requested_level
    )
    output, _ = process.communicate()
    assert expected_output in output
