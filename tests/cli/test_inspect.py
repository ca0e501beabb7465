from tests.support.nets import Net
from tests.support.small_models import STOCK
from toolgen import cli, ir, pte


def rows(path, capsys):
    assert cli.main(["inspect", str(path)]) == 0
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in capsys.readouterr().out.splitlines()]


def test_a_hidden_layer_keeps_its_scale_and_its_name_stays_text(tmp_path, capsys):
    net = Net()
    hidden = net.conv(net.input(1, 1, 9, 2), 4, (1, 3))
    net.graph.nodes[0].origin = ir.Origin("\x1b[2Jstem")
    (tmp_path / "net.pte").write_bytes(pte.write(net.finish(net.conv(hidden, 3, (1, 2)))))
    stem = next(row for row in rows(tmp_path / "net.pte", capsys) if row[:2] == ["?[2Jstem", "conv"])
    assert stem[4:] == ["0.03", str(hidden.quant.zero_point), "28", str(24 + 3 * 16), "168"]


def test_a_stock_file(capsys):
    listed = rows(STOCK / "conv_pools.pte", capsys)
    assert ["input0", "float32[1, 3, 8, 8]", "int8[1, 8, 8, 3]", "[0, 2, 3, 1]", "0.0277276", "-14", "192"] in listed
    assert next(row for row in listed if row[1:2] == ["conv"])[4].startswith("ratio 0.00")


def test_what_is_no_pte(tmp_path, capsys):
    (tmp_path / "text.pte").write_text("hello")
    for name in ("text.pte", "absent.pte", "."):
        assert cli.main(["inspect", str(tmp_path / name)]) == 1
        assert str(tmp_path) in capsys.readouterr().err
