"""The digits example reaches its goal."""

from examples import digits


def test_the_network_learns_to_read_new_digits(capsys):
    assert digits.main() >= 0.96  # it raises if its step and NumPy's disagree
    printed = capsys.readouterr()
    assert f"{digits.EPOCHS}/{digits.EPOCHS}" in printed.err
    assert "tracejit" in printed.out and "NumPy" in printed.out
