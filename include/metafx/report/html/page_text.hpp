#pragma once

#include <string_view>

namespace metafx::detail::html {

// The styles and the empty sections that the scripts fill.
inline constexpr std::string_view page_text = R"html(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>metafx report</title>
<style>
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --ink: #1b2028; --soft: #5b6472; --rule: #dde1e7; --accent: #2563b8; --limit: #c62f2f;
  --kind0: #5b7fb5; --kind1: #9aa5b4; --kind2: #9478bd; --kind3: #4aa58c; --kind4: #e8a33d; --kind5: #d9715f;
  --tile-colour: 42%; --tile-light: 86%; --tile-step: -7%;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #12151a; --card: #1b1f27; --ink: #e4e8ee; --soft: #9aa4b3; --rule: #313845; --accent: #7db1f5; --limit: #ff8080;
    --kind0: #4f74ad; --kind1: #6f7b8c; --kind2: #8769b3; --kind3: #3a937b; --kind4: #cf9036; --kind5: #c5604f;
    --tile-colour: 26%; --tile-light: 22%; --tile-step: 4%;
  }
}
* { box-sizing: border-box; }
[hidden] { display: none !important; }
body { margin: 0 auto; padding: 24px; max-width: 1240px; background: var(--page); color: var(--ink);
       font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums; }
h1 { margin: 0; font-size: 24px; overflow-wrap: anywhere; }
h2 { margin: 0 auto 0 0; font-size: 16px; }
h3 { margin: 6px 0 4px; font-size: 13px; color: var(--soft); }
section { margin-top: 16px; padding: 14px 18px; background: var(--card); border: 1px solid var(--rule); border-radius: 8px; }
section > header { display: flex; flex-wrap: wrap; gap: 6px 14px; align-items: center; margin-bottom: 8px; }
button, input, select { font: inherit; color: inherit; }
input, select { padding: 3px 8px; background: var(--card); border: 1px solid var(--rule); border-radius: 5px; }
button { padding: 0; background: none; border: 0; cursor: pointer; text-align: inherit; }
.link { color: var(--accent); }
.soft, dt, th { color: var(--soft); }
dl { display: grid; grid-template-columns: max-content 1fr max-content 1fr; gap: 3px 16px; margin: 0; }
dd { margin: 0; overflow-wrap: anywhere; }
#notes { white-space: pre-line; overflow-wrap: anywhere; font-size: 13px; margin: 10px 0 0; }
#tip { position: fixed; z-index: 2; max-width: 520px; padding: 6px 10px; white-space: pre-line; overflow-wrap: anywhere;
       pointer-events: none; background: var(--ink); color: var(--card); border-radius: 5px; font-size: 12px; }
.pair { display: grid; grid-auto-flow: column; grid-auto-columns: minmax(0, 1fr); gap: 18px; }
@media (max-width: 800px) { .pair { grid-auto-flow: row; } dl { grid-template-columns: max-content 1fr; } }

#legend span { margin-left: 12px; font-size: 12px; display: inline-block; }
#legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px; }
svg { display: block; }
svg text { fill: var(--soft); font-size: 11px; }
svg .grid { stroke: var(--rule); }
svg .cursor { stroke: var(--ink); }
svg line.limit { stroke: var(--limit); stroke-width: 1.5; stroke-dasharray: 6 4; }
svg text.limit, svg text.peak { font-size: 12px; font-weight: 600; paint-order: stroke; stroke: var(--card); stroke-width: 3; }
svg text.limit { fill: var(--limit); }
svg .peak { fill: var(--ink); }

.treemap { position: relative; height: 400px; }
.tile { position: absolute; display: flex; padding: 0 4px; overflow: hidden; white-space: nowrap; font-size: 11px; line-height: 17px;
        border: 1px solid var(--card); border-radius: 3px;
        background: hsl(var(--hue) var(--tile-colour) calc(var(--tile-light) + var(--depth) * var(--tile-step))); }
.tile:hover { border-color: var(--ink); }

.scroll { max-height: 520px; overflow: auto; }
table { width: 100%; border-collapse: collapse; white-space: nowrap; }
th, td { padding: 3px 10px; text-align: left; border-bottom: 1px solid var(--rule); max-width: 420px; overflow: hidden;
         text-overflow: ellipsis; }
th { position: sticky; top: 0; background: var(--card); }
th[aria-sort=ascending] button::after { content: " \2191"; }
th[aria-sort=descending] button::after { content: " \2193"; }
.number { text-align: right; }

#graph { display: flex; min-width: 760px; }
#edges { flex: none; fill: none; stroke-width: 1.5; }
#rows { flex: 1; min-width: 0; }
.row { display: grid; grid-template-columns: minmax(0, 3fr) minmax(0, 2fr) minmax(0, 3fr) 130px 80px; gap: 12px;
       width: 100%; height: 26px; line-height: 26px; }
.row > * { overflow: hidden; white-space: nowrap; text-overflow: ellipsis; }
.row:hover { background: var(--page); }
.row[aria-expanded] > :first-child { color: var(--accent); }
.row[aria-expanded] > :first-child::before { content: "+"; display: inline-block; width: 14px; }
.row[aria-expanded=true] > :first-child::before { content: "\2212"; }
</style>
</head>
<body>
<h1 id="name"></h1>
<div id="title" class="soft"></div>
<noscript>This report is drawn with JavaScript.</noscript>
<section><dl id="summary"></dl><p id="notes" class="soft"></p></section>
<section>
  <header><h2>Memory over the step</h2><div id="legend"></div></header>
  <div id="charts" class="pair"></div>
</section>
<section>
  <header>
    <h2>By module</h2><nav id="trail"></nav>
    <select id="memory-figure" aria-label="What the second map shows">
      <option value="saved">Saved for backward</option><option value="parameters">Parameters</option>
    </select>
  </header>
  <div class="pair">
    <div><h3 id="flops-title"></h3><div id="flops-map" class="treemap"></div></div>
    <div><h3 id="memory-title"></h3><div id="memory-map" class="treemap"></div></div>
  </div>
</section>
<section>
  <header>
    <h2>Table</h2><span id="count" class="soft"></span>
    <input id="filter" type="search" placeholder="Filter" aria-label="Filter the rows">
    <select id="by" aria-label="The rows">
      <option value="module">By module</option><option value="op">By op</option><option value="node">By node</option>
    </select>
  </header>
  <div class="scroll"><table id="table"><thead></thead><tbody></tbody></table><button id="more" class="link">Show more</button></div>
</section>
<section>
  <header><h2>Graph</h2><span class="soft">In the order of forward, with FLOPs and saved bytes. Click a module to open it.</span></header>
  <div class="scroll"><div id="graph"><svg id="edges" aria-hidden="true"></svg><div id="rows"></div></div></div>
</section>
<div id="tip" hidden></div>
)html";

}  // namespace metafx::detail::html
