"""The tour that `./dev demo` gives."""
from lab import demo


def test_every_scene_goes_as_it_should_and_the_log_is_shown(lab, capsys):
    assert demo.tour(lab) == 0
    decisions = capsys.readouterr().out.partition("The decisions in")[2]
    for subject in "pkg:pypi/greeting@1.0", "docs.example.com:443/admin", "evil.example.net:443":
        assert subject in decisions
