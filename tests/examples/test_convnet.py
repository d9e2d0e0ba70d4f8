"""The convolutional example reaches its goal."""

from examples import convnet


def test_the_network_learns_to_read_new_digits(capsys):
    assert convnet.main() >= 0.98  # measured with the running statistics, which training must have set
    printed = capsys.readouterr()
    assert "100%" in printed.err and "held-out" in printed.out
