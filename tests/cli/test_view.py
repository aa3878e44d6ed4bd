"""`lect view`: its layout, and its page in headless Chromium."""

import itertools
import os
import random
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import lect
import lect_nn_ops as nn
from lect_cli.viewer.layout import NODE_WIDTH, lay_out

X = np.zeros((4, 8), np.float32)
MARKUP = "</script><!--<img src=x onerror=\"document.title='ran'\">$title &amp;"


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, path):
        self.browser.get(Path(path).resolve().as_uri())

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.browser.execute_script(script, selector)

    def find(self, selector, text=""):
        """The first element that holds the text, once there is one."""
        from selenium.webdriver.support.wait import WebDriverWait

        script = """return [...document.querySelectorAll(arguments[0])]
                        .find(e => e.textContent.includes(arguments[1]))"""
        wait = WebDriverWait(self.browser, 60, poll_frequency=0.05)
        return wait.until(lambda browser: browser.execute_script(script, selector, text))

    def is_in_sight(self, selector):
        return self.browser.execute_script(
            """const card = document.querySelector(arguments[0]);
            const box = card.getBoundingClientRect();
            return card.contains(document.elementFromPoint(box.x + box.width / 2, box.y + 9))""",
            selector,
        )


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    # No name resolves, so the page works offline or not at all.
    flags = ["--headless", "--window-size=1280,900", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in [*flags, "--disable-dev-shm-usage", *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture
def page(browser):
    yield Page(browser)
    assert browser.get_log("browser") == []  # Errors of the script, and refused requests.


@pytest.mark.parametrize("seed", range(20))
def test_cards_never_overlap_and_edges_run_down_between_them(seed):
    draw = random.Random(seed)
    heights = [draw.choice([44, 60, 156]) for _ in range(draw.randrange(1, 60))]
    pairs = list(itertools.combinations(range(len(heights)), 2))
    edges = set(draw.sample(pairs, min(len(pairs), draw.randrange(2 * len(heights)))))
    layout = lay_out(heights, edges)
    boxes = [(*layout.places[node], height) for node, height in enumerate(heights)]
    for x, y, height in boxes:
        assert NODE_WIDTH / 2 <= x <= layout.width - NODE_WIDTH / 2
        assert 0 <= y <= layout.height - height
    for (x, y, height), (x2, y2, height2) in itertools.combinations(boxes, 2):
        assert abs(x - x2) >= NODE_WIDTH or y + height < y2 or y2 + height2 < y
    assert layout.routes.keys() == edges
    for (source, user), route in layout.routes.items():
        assert (route[0][0], route[-1]) == (layout.places[source][0], layout.places[user])
        assert [y for _, y in route] == sorted(y for _, y in route)
        for x, y in route[1:-1:2]:
            assert all(abs(x - x2) > NODE_WIDTH / 2 for x2, y2, _ in boxes if y2 == y)


def test_only_edges_across_many_rows_go_without_a_route():
    chain = {(node, node + 1) for node in range(9999)}
    layout = lay_out([44] * 10000, chain | {(0, 9999), (5, 15)})
    assert layout.routes.keys() == chain | {(5, 15)}


def test_bad_usage_writes_nothing(command, network):
    shutil.copy(network, "a.onnx")
    assert "overwrite" in command("view a.onnx -o ./a.onnx", 2).stderr
    assert "--time" in command("view a.onnx --shape x=1x64", 2).stderr
    assert "--shape x=1x64" in command("view a.onnx --time", 1).stderr
    assert "cannot write" in command("view a.onnx --target reference -o no/a.html", 1).stderr
    assert os.listdir() == ["a.onnx"]
    assert Path("a.onnx").read_bytes() == network.read_bytes()


@pytest.mark.slow
def test_from_an_op_to_its_kernel_its_time_and_its_code(command, network, page):
    command(f"view {network} --time --shape x=4x64")
    page.open("graph.html")
    layer = ["nn.matmul", "nn.tanh"]
    assert page.texts(".card b") == ["x", *layer, *layer, "nn.softmax", "y"]
    assert page.texts(".card .badge") == ["K1", "K1", "K2", "K2", "K3"]
    assert set(page.texts(".card .type")) == {"f32[B, 64]"}

    page.find(".card", "nn.matmul").click()
    assert page.texts(".card.related b") == layer
    assert "f32[batch_size, 64]" in page.texts("#panel code")
    assert "f32[64, 64]firstw" in page.texts("#panel .row")
    page.find("#tabs button", "After passes").click()
    assert page.texts(".card.related b") == layer

    page.find("#panel button", "Kernel 1").click()
    assert page.texts(".card.selected .line") == layer
    assert page.texts(".card.selected .badge")[0].endswith("s")
    for language, word in ("Assembly", "ret"), ("LLVM IR", "define"), ("Kernel IR", "kernel.for"):
        page.find("#panel button", language).click()
        assert word in page.texts("#panel pre")[0]


@pytest.mark.slow
def test_names_stay_text(command, page):
    def value(name):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [f"n{MARKUP}"])

    node = onnx.helper.make_node("Tanh", [f"x{MARKUP}"], [f"y{MARKUP}"], name=MARKUP)
    graph = onnx.helper.make_graph([node], MARKUP, [value(node.input[0])], [value(node.output[0])])
    onnx.save(onnx.helper.make_model(graph), "<b>&amp;.onnx")
    command(["view", "<b>&amp;.onnx"])
    page.open("graph.html")
    assert page.texts(".card b") == [f"x{MARKUP}", "nn.tanh", f"y{MARKUP}"]
    page.find(".card", "nn.tanh").click()
    assert page.texts("#panel p") == [MARKUP]
    page.find("#panel button", "Kernel 1").click()
    page.find("#panel pre", "ret")
    assert (page.texts("h1"), page.texts("img")) == (["<b>&amp;.onnx"], [])
    assert page.browser.title == "<b>&amp;.onnx · lect"


@pytest.mark.slow
def test_regions_and_programs_with_little_in_them(command, page):
    def repeat(x, count):
        body = lect.trace_region(lambda i, y: (np.True_, y * x), count.type, x.type)
        return nn.loop(count, lect.constant(True), x, body=body)

    for function, examples, steps in [
        (repeat, [X, np.int64(3)], ["Kernel 1", "Control 2"]),
        (lambda x: x, [X], []),
        (lambda: (), [], []),
    ]:
        lect.save(lect.trace(function, *examples), "small.mlir")
        command("view small.mlir")
        page.open("graph.html")
        page.find("#tabs button:last-child").click()
        assert page.texts(".card.step b") == steps
        assert page.texts("#panel h2") == ["Overview"]


@pytest.mark.slow
def test_it_finds_its_way_among_2500_ops(command, page):
    def deep(x, style):
        for depth in range(625):
            x = (x + np.maximum(x, style) * np.negative(x)).named(f"layer{depth}.")
        return x

    lect.save(lect.trace(deep, X, X), "deep.mlir")
    command("view deep.mlir --target reference")
    page.open("graph.html")
    assert len(page.texts(".card.op")) == 2500
    page.find("#search").send_keys("layer600.\n")
    assert page.texts(".card.selected b") == ["nn.add"]
    assert page.is_in_sight(".card.selected")
    page.find("#zoom-out").click()
    assert page.is_in_sight(".card.selected")
    page.find("#panel button", "nn.maximum").click()
    assert len(page.texts("path.far.related")) == 1  # From `style`, at the top.


def open_text(command, page, body, options=""):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 20]>
        model (float[n, 2] x) => (float[n, 2] y) <float[2, 2] table = {{1, 2, 3, 4}}>
        {{ {body} }}""")
    onnx.save(model, "model.onnx")
    command(f"view model.onnx {options}")
    page.open("graph.html")


def look_up(page, query):
    page.find("#search").clear()
    page.find("#search").send_keys(query)


@pytest.mark.slow
def test_merged_nodes_and_nodes_of_one_name_get_their_own_kernels(command, page):
    body = """[twin] a = MatMul(x, table)  [twin] b = MatMul(x, table)  [twin] c = MatMul(a, table)
        [size] s = Shape(x)  [again] r = Reshape(b, s)  [fc1_act] d = Softmax(r)
        [fc1] y = Add(c, d)"""
    open_text(command, page, body)
    first, second, third, *_ = page.texts(".card .badge")
    assert first == second != third
    page.find("#tabs button", "Kernels").click()
    for query, row in ("size", "Shapesize"), ("shape", "Shapesize"), ("table", "Kernel"):
        look_up(page, query)
        assert any(row in text for text in page.texts("#panel .row")), query
    look_up(page, "nothing")
    assert "No node" in page.texts("#panel p")[0]
    page.find("#tabs button", "Model").click()
    look_up(page, "fc1\n")
    assert page.texts(".card.selected b") == ["nn.add"]


@pytest.mark.slow
def test_a_page_for_cuda_needs_no_driver(command, page):
    pytest.importorskip("lect_cuda")
    open_text(command, page, "y = Tanh(x)", "--target cuda")
    page.find(".card", "nn.tanh").click()
    page.find("#panel pre", "__global__")


@pytest.mark.slow
def test_minilm(command, page, download):
    model = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    command(f"view {model} --time --shape input_ids=1x16")
    page.open("graph.html")
    assert "[1, 16]input_ids" in page.texts("#panel .row")
    page.find("#zoom-fit").click()
    assert page.find("#extent").rect["height"] <= page.find("#viewport").rect["height"]
    look_up(page, (name := "/encoder/layer.3/attention/self/Softmax") + "\n")
    assert page.is_in_sight(".card.selected")
    assert page.find(".card.selected").rect["width"] > 150
    page.find("#tabs button", "After passes").click()
    assert page.texts(".card.selected b") == ["nn.attention"]
    page.find("#tabs button", "Kernels").click()
    assert "nn.attention" in page.texts(".card.selected .line")
    assert "Half of them took" in page.texts("#panel p")[0]
    page.find("#tabs button", "Model").click()
    assert page.texts("#panel p") == [name]

    place = "return document.getElementById('viewport').scrollTop"
    before = page.browser.execute_script(place)
    look_up(page, "nn.")
    assert len(page.texts("#panel .row")) == 200
    page.find("#panel .more").click()
    assert len(page.texts("#panel .row")) > 200
    for tab in "Kernels", "Model":
        page.find("#tabs button", tab).click()
    assert page.browser.execute_script(place) == before > 0
    page.find("#map").click()
    assert page.browser.execute_script(place) != before
