"""The HTML report, as Chromium draws it."""

import html
import json
import os
import re
import tempfile
import unittest
from pathlib import Path

from scripting import ROOT, output_of, program

CNN = ROOT / "tests/fixtures/train_cnn.pt2"
SMALL = ["gpt2", "--input", "input_ids=16,1024"]
HOSTILE = "</script><img src=x onerror=\"document.title='run'\"><!--&amp;"

WATCH = "<script>const errors = []; addEventListener('error', event => errors.push(event.message));</script>"
PROBE = """<script>{
  const one = selector => document.querySelector(selector);
  const all = selector => [...document.querySelectorAll(selector)];
  const texts = selector => all(selector).map(element => element.textContent);
  const named = (selector, text) => all(selector).find(element => element.textContent.startsWith(text));
  const set = (selector, value) => {
    one(selector).value = value;
    for (const kind of ['input', 'change']) one(selector).dispatchEvent(new Event(kind));
  };
  const seen = {};
  %s
  document.body.appendChild(document.createElement('output')).textContent = JSON.stringify({...seen, errors});
}</script>"""


class Page(unittest.TestCase):
    def setUp(self):
        self.browser = program("chromium", "chromium-browser", "google-chrome")
        self.page = Path(self.enterContext(tempfile.TemporaryDirectory()), "report.html")

    def write(self, *call):
        return json.loads(output_of(os.environ["METAFX"], *call, "--html", self.page, "--json"))

    def look(self, script, *flags):
        """Runs `script` in a copy of the page, and gives what it put in `seen`."""
        probed = self.page.with_name("probed.html")
        text = self.page.read_text().replace("<body>", "<body>" + WATCH, 1)
        probed.write_text(text[: text.rindex("</body>")] + PROBE % script)
        options = ["--headless", "--no-sandbox", "--window-size=1280,900", "--disable-background-networking", *flags]
        profile = f"--user-data-dir={self.page.with_name('profile')}"
        dom = output_of(self.browser, *options, profile, "--dump-dom", probed.as_uri(), timeout=120)
        seen = json.loads(html.unescape(re.search(r"<output>(.*)</output>", dom)[1]))
        self.assertEqual(seen.pop("errors"), [])
        return seen

    def test_it_needs_no_other_file(self):
        self.write("profile", CNN)
        self.assertNotRegex(self.page.read_text(), r"https?:|\b(src|href)=|url\(|@import")

    def test_the_chart_has_the_peak_and_its_parts(self):
        memory = self.write("profile", "llama2-7b", "--optimizer", "adamw", "--device", "h100")["memory"]
        seen = self.look("""
          seen.labels = texts('text.peak, text.limit');
          seen.tops = all('.area').map(area => area.getBBox().height);
          seen.limit = one('line.limit').y1.baseVal.value;
          seen.floor = one('line.grid').y1.baseVal.value;
          const dot = one('circle.peak').getBoundingClientRect();
          one('#charts svg').dispatchEvent(new PointerEvent('pointermove', {clientX: dot.x + dot.width / 2}));
          seen.tip = one('#tip').textContent;""")
        self.assertEqual(seen["labels"], ["device 85.0 GB", f"peak {memory['peak_bytes'] / 1e9:.3g} GB"])
        pixels = seen["tops"][0] / memory["peak_bytes"]
        self.assertAlmostEqual(seen["tops"][-1], memory["at_peak"]["parameters"] * pixels, delta=0.2)
        self.assertAlmostEqual(seen["floor"] - seen["limit"], 81079 * 2**20 * pixels, delta=0.2)
        self.assertIn(memory["peak_node"]["module"], seen["tip"])

    def test_a_click_on_the_curve_lists_the_tensors_of_that_moment(self):
        memory = self.write("profile", "llama2-7b", "--optimizer", "adamw", "--loss", "sum")["memory"]
        seen = self.look("""
          const listAt = clientX => {
            one('#charts svg').dispatchEvent(new MouseEvent('click', {clientX}));
            named('#alive button', 'others')?.click();
            return all('#alive tr[data-bytes]').map(row => [Number(row.dataset.bytes), row.textContent]);
          };
          seen.start = listAt(one('#charts svg').getBoundingClientRect().x);
          const dot = one('circle.peak').getBoundingClientRect();
          seen.peak = listAt(dot.x + dot.width / 2 + 0.01);""")
        start, peak = (sum(size for size, _ in seen[moment]) for moment in ("start", "peak"))
        self.assertAlmostEqual(start, 3 * memory["at_peak"]["parameters"], delta=2**27)
        self.assertAlmostEqual(peak / memory["peak_bytes"], 1, delta=0.01)
        self.assertNotIn("saved by", str(seen["start"]))
        self.assertRegex(str(seen["peak"]), r"32bfloat16\[[^']*layers\.\*\.mlp\.gate_proj[^']*saved by")

    def test_a_search_has_the_curve_of_time_against_memory(self):
        found = self.write("plan", "llama2-7b", "--device", "a100-40gb", "--gpus", "8", "--global-batch", "32")
        seen = self.look("""
          const dots = all('#plots circle[r="5"]');
          seen.places = dots.map(dot => dot.cx.baseVal.value);
          seen.budget = one('#plots line[stroke-dasharray]').x1.baseVal.value;
          seen.curve = [...one('#plots polyline').points].map(point => [point.x, point.y]);
          dots[0].dispatchEvent(new PointerEvent('pointermove'));
          seen.tip = one('#tip').textContent;""")
        self.assertEqual([place <= seen["budget"] for place in seen["places"]], [t["fits"] for t in found["trials"]])
        self.assertGreater(len(seen["curve"]), 3)
        for earlier, later in zip(seen["curve"], seen["curve"][1:], strict=False):
            self.assertTrue(earlier[0] <= later[0] and earlier[1] <= later[1])
        self.assertIn(f"{found['trials'][0]['needed_bytes'] / 1e9:.3g}", seen["tip"])

    def test_a_sweep_has_a_line_for_each_device_and_length(self):
        swept = self.write("sweep", "llama2-7b", "--device", "a100,h100", "--batch", "1..8:x2", "--length", "512,4096")
        seen = self.look("""
          seen.lines = all('#plots polyline').map(line => line.points.length);
          seen.hollow = all('#plots circle[fill="var(--card)"]').length;""")
        self.assertEqual(seen["lines"], [4] * 8)
        self.assertEqual(seen["hollow"], 2 * sum(not point["fits"] for point in swept["points"]))

    def test_the_schedule_has_each_pass_of_each_rank(self):
        seconds = self.write("profile", "gpt2", "--device", "h100", "--parallel", "pp=3", "--micro-batches", "4")[
            "seconds"
        ]
        seen = self.look("""
          seen.passes = all('rect.pass').length;
          all('rect.pass')[3].dispatchEvent(new PointerEvent('pointermove'));
          seen.tip = one('#tip').textContent;
          seen.end = texts('#schedule text').at(-1);""")
        self.assertEqual(seen["passes"], 3 * 2 * 4 + 2)  # the first and the last add up a tied gradient
        self.assertIn("backward of micro-batch 0\nstage 0", seen["tip"])
        self.assertEqual(seen["end"], f"{seconds['total'] * 1e3:.3g} ms")

    def test_a_plan_has_a_chart_before_and_after(self):
        for planner in ("min-cut", "chen"):
            plan = self.write("plan", *SMALL, "--budget", "15GB", "--planner", planner)
            seen = self.look("seen.labels = texts('#charts h3, text.peak, text.limit');")
            before, after = (f"peak {plan[key] / 1e9:#.3g} GB" for key in ("unplanned_peak_bytes", "peak_bytes"))
            self.assertNotEqual(before, after)
            budget = "budget 15.0 GB"
            self.assertEqual(seen["labels"], ["Without the plan", budget, before, "With the plan", budget, after])

    def test_tiles_have_the_areas_of_their_figures_and_zoom(self):
        modules = {row["path"]: row for row in self.write("profile", "resnet50")["modules"]}
        seen = self.look("""
          const area = element => element.getBoundingClientRect().width * element.getBoundingClientRect().height;
          const share = map => area(named(`${map} .tile`, 'layer2')) / area(one(map));
          seen.shares = ['#flops-map', '#memory-map'].map(share);
          named('.tile', 'layer2').click();
          seen.trail = texts('#trail button');
          one('#trail button').click();
          seen.back = texts('#trail button');""")
        figures = (lambda row: sum(row["flops"].values()), lambda row: row["saved_bytes"])
        for share, figure in zip(seen["shares"], figures, strict=True):
            self.assertAlmostEqual(share, figure(modules["layer2"]) / figure(modules[""]), delta=0.002)
        self.assertEqual((seen["trail"], seen["back"]), (["resnet50", "layer2"], ["resnet50"]))

    def test_the_table_sorts_and_filters(self):
        profile = self.write("profile", "resnet50")
        seen = self.look("""
          named('th button', 'saved').click();
          seen.sorted = texts('#table td:first-child');
          named('th button', 'saved').click();
          seen.reversed = texts('#table td:first-child');
          set('#by', 'node');
          set('#filter', 'CONV2D layer3.');
          seen.filtered = texts('#table td:first-child');""")
        saved = {row["path"] or "(all)": row["saved_bytes"] for row in profile["modules"]}
        self.assertEqual([saved[path] for path in seen["sorted"]], sorted(saved.values(), reverse=True))
        self.assertEqual([saved[path] for path in seen["reversed"]], sorted(saved.values()))
        wanted = [row["name"] for row in profile["nodes"] if row["op"] == "conv2d" and "layer3." in row["module"]]
        self.assertEqual(sorted(seen["filtered"]), sorted(wanted))

    def test_the_graph_opens_down_to_every_call(self):
        profile = self.write("profile", "resnet50")
        seen = self.look("""
          seen.folded = texts('.row > :first-child');
          for (let closed; (closed = one('.row[aria-expanded=false]'));) closed.click();
          seen.leaves = all('div.row').length;
          seen.edges = all('#edges path').flatMap(path => path.getAttribute('d').match(/M/g)).length;""")
        self.assertLess(len(seen["folded"]), 25)
        self.assertIn("layer1", seen["folded"])
        self.assertEqual(seen["leaves"], len(profile["nodes"]) + 2)
        residual_adds = 3 + 4 + 6 + 3
        # A row reads one other and a residual add two. The input and each batch norm's counter read none.
        counters = sum(row["op"] == "batch_norm" for row in profile["nodes"])
        self.assertEqual(seen["edges"], seen["leaves"] + residual_adds - 1 - counters)

    def test_a_large_model_draws_a_part_of_its_rows(self):
        calls = len(self.write("profile", "llama2-7b")["nodes"])
        seen = self.look("""
          set('#by', 'node');
          seen.count = one('#count').textContent;
          seen.rows = all('tbody tr').length;
          one('#more').click();
          seen.more = all('tbody tr').length;""")
        self.assertEqual(seen, {"count": f"{calls} of {calls} rows", "rows": 200, "more": 400})

    def test_wrappers_and_loose_calls_do_not_hide_the_layers(self):
        self.write("profile", "llama2-7b")
        seen = self.look("""
          seen.tiles = texts('#flops-map .tile').filter(text => text.startsWith('mlp')).length;
          seen.rows = texts('.row > :first-child').slice(0, 5);""")
        self.assertEqual(seen["tiles"], 32)
        self.assertIn("layers", seen["rows"])

    def test_it_follows_the_colour_scheme(self):
        self.write("profile", CNN, "--inference")
        script = """
          const {color, backgroundColor} = getComputedStyle(document.body);
          seen.greys = [color, backgroundColor].map(rgb => +rgb.match(/\\d+/));"""
        dark, light = (self.look(script, f"--blink-settings=preferredColorScheme={n}")["greys"] for n in (0, 1))
        self.assertGreater(dark[0] - dark[1], 150)
        self.assertGreater(light[1] - light[0], 150)

    def test_names_stay_text(self):
        graph = output_of(os.environ["METAFX"], "graph", CNN, "--json")
        path = next(node["module"] for node in json.loads(graph)["nodes"] if node.get("module"))
        hostile = self.page.with_name("<b>.json")
        hostile.write_text(graph.replace(f'"{path}"', json.dumps(HOSTILE)))
        self.write("profile", hostile)
        seen = self.look("""
          seen.title = document.title;
          seen.injected = all('img, b').length;
          seen.cells = texts('#table td:first-child');""")
        self.assertEqual((seen["title"], seen["injected"]), ("<b>.json: metafx report", 0))
        self.assertIn(HOSTILE, seen["cells"])
