// The data that the library wrote into the page.

export const report = JSON.parse(document.getElementById('data').textContent);

// Each module gets its children as rows, a label within its parent, and a trail from the root. Parents come first.
for (const row of report.modules) {
  row.label ??= report.name;
  row.trail ??= [row];
  row.children = row.children.map(position => report.modules[position]);
  for (const child of row.children) {
    child.label = row.path ? child.path.slice(row.path.length + 1) : child.path;
    child.trail = [...row.trail, child];
  }
}
