from cache_tool.cli.terminal import Display, table


def test_a_log_gets_a_line_every_half_minute_with_the_time_left_at_this_runs_pace(monkeypatch, capsys):
    monkeypatch.setattr("cache_tool.progress.time", type("Clock", (), {"monotonic": iter([0, 20, 40, 60]).__next__}))
    with Display().track("Work", 100, done=50) as advance:
        for _ in range(3):
            advance(10)
    assert capsys.readouterr().err.splitlines() == ["Work: resuming at 50%", "Work: 70%, ETA 60 s"]


def test_a_table_aligns_wide_letters_and_cuts_nothing(capsys):
    table([{"name": "猫猫猫", "count": 1}, {"name": "cat", "count": None}])
    assert capsys.readouterr().out.splitlines() == ["name    count", "猫猫猫  1", "cat     -", ""]
