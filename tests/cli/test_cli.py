from dnnlfuse.cli import main


def test_demo_shows_fusions_times_and_errors(capsys):
    assert main(["demo"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert any("s1a2, s1a2_bn, s1a_add, s1a_relu" in line for line in lines)
    rows = {cells[0].strip(): cells[1:] for line in lines if len(cells := line.split("|")) == 4}
    assert "21 of 21 layers compute in int8." in lines
    for name, (least, most) in {"unfused": (0, 1e-4), "fused": (0, 1e-4), "int8": (1e-4, 0.05)}.items():
        milliseconds, _, error = map(float, rows[name])
        assert milliseconds > 0
        assert least < error < most
