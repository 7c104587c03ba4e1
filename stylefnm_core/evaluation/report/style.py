"""The report's style sheet. Its series colours stay apart for colour-blind readers."""

STYLE = """
:root { color-scheme: light dark; --ink: #1c2026; --soft: #59636e; --page: #fff; --panel: #f4f6f8;
  --rule: #d8dee4; --good: #16703a; --bad: #b3261e; --warn: #fff4d6; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ed; --soft: #a0aab5; --page: #14171b;
  --panel: #1e232a; --rule: #363e48; --good: #62c988; --bad: #ff8f87; --warn: #453711; } }
.raw { --series: #8a939d; } .normalized { --series: #e69f00; }
.fused { --series: #2a86c8; } .fused_beyond_yaw { --series: #cc79a7; }
body { font: 15px/1.5 system-ui, sans-serif; font-variant-numeric: tabular-nums;
  color: var(--ink); background: var(--page);
  max-width: 1080px; margin: 0 auto; padding: 24px 20px 60px; overflow-wrap: break-word; }
h1 { font-size: 26px; margin: 0; } h3 { font-size: 17px; margin: 28px 0 6px; }
h2 { font-size: 21px; margin: 44px 0 8px; padding-top: 14px; border-top: 1px solid var(--rule); }
a { color: inherit; } nav a { margin-right: 16px; white-space: nowrap; } nav { margin-top: 14px; }
.note, small, .legend { color: var(--soft); } .note { margin: 6px 0; max-width: 80ch; }
small { display: block; font-size: 12px; font-weight: 400; line-height: 1.35; }
.warning, .verdict { padding: 10px 14px; margin: 10px 0; border-radius: 4px; }
.warning { background: var(--warn); }
.verdict { background: var(--panel); border-left: 5px solid var(--soft); }
.verdict strong { display: block; font-size: 18px; }
.verdict.good { border-color: var(--good); } .verdict.bad { border-color: var(--bad); }
.better { color: var(--good); } .worse { color: var(--bad); }
.scrolls { overflow-x: auto; margin: 14px 0; }
table { border-collapse: collapse; min-width: min(100%, 460px); }
caption, figcaption { text-align: left; font-weight: 600; padding-bottom: 4px; }
th, td { padding: 5px 12px; text-align: right; vertical-align: top; white-space: nowrap;
  border-bottom: 1px solid var(--rule); }
th:first-child { text-align: left; padding-left: 0; white-space: normal; max-width: 320px; }
th { font-weight: 400; } thead th { color: var(--soft); font-size: 13px; }
.wraps { white-space: normal; max-width: 190px; margin-left: auto; }
.words td, .words th { text-align: left; white-space: normal; }
.faces td { width: 118px; max-width: 118px; padding: 2px; text-align: center; white-space: normal; }
.faces th, .faces td { border: 0; } .faces th { width: 84px; vertical-align: middle; }
.faces img { display: block; width: 118px; height: 118px; } .faces small { font-size: 11px; }
.charts { display: flex; flex-wrap: wrap; gap: 12px 36px; }
figure { margin: 12px 0; width: 500px; max-width: 100%; }
svg text { font-size: 12px; fill: var(--soft); }
.grid { stroke: var(--rule); } .whisker { stroke: var(--ink); stroke-width: 1.2; }
polyline { fill: none; stroke: var(--series); stroke-width: 2.2; stroke-linejoin: round; }
.raw polyline { stroke-width: 4.5; } .fused_beyond_yaw polyline { stroke-dasharray: 5 4; }
circle, rect { fill: var(--series); }
.legend { font-size: 13px; text-align: center; }
.legend span { display: inline-block; margin: 0 7px; }
.legend i { display: inline-block; width: 11px; height: 11px; margin-right: 5px;
  background: var(--series); }
summary { cursor: pointer; color: var(--soft); padding: 4px 0; }
"""
