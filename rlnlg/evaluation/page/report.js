// Only one page of rows is ever in the document, and users' text enters it through text nodes alone.
const PAGE = 25, MOST_SIDE_BY_SIDE = 4, MOST_CELLS = 1e6;
const byId = id => document.getElementById(id);
const { names, metrics, judges, rows, sign } = JSON.parse(byId("data").textContent);
let matches = rows, page = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The text, with each word that is outside a longest subsequence shared with the other text put in the tag.
function marked(text, other, tag) {
  const pieces = text.split(/([\p{L}\p{N}\p{M}]+|\S)/u), theirs = other.match(/[\p{L}\p{N}\p{M}]+|\S/gu) ?? [];
  const ours = pieces.filter((_, index) => index % 2);
  if (ours.length * theirs.length > MOST_CELLS) return [text];
  const longest = Array.from({ length: ours.length + 1 }, () => new Uint16Array(theirs.length + 1));
  for (let i = ours.length - 1; i >= 0; i--)
    for (let j = theirs.length - 1; j >= 0; j--)
      longest[i][j] = ours[i] === theirs[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
  const nodes = [pieces[0]];
  for (let i = 0, j = 0; i < ours.length; i++) {
    while (j < theirs.length && ours[i] !== theirs[j] && longest[i][j + 1] > longest[i + 1][j]) j++;
    if (ours[i] === theirs[j]) { nodes.push(ours[i]); j++; } else nodes.push(element(tag, {}, ours[i]));
    nodes.push(pieces[2 * i + 2]);
  }
  return nodes;
}

function cell(nodes, note = "") {
  return element("td", {}, element("div", { className: "text", dir: "auto" }, ...nodes), element("small", {}, note));
}

// The nodes, with those that lie within the sentence gathered in a mark.
function underlined(nodes, text, sentence) {
  if (!sentence) return nodes;
  const start = text.indexOf(sentence), end = start + sentence.length, before = [], within = [], after = [];
  let at = 0;
  for (const node of nodes) {
    const length = (node.textContent ?? node).length;
    (at + length <= start ? before : at < end ? within : after).push(node);
    at += length;
  }
  return [...before, element("mark", {}, ...within), ...after];
}

function scoreLines(scores, firsts) {
  return scores.flatMap((score, metric) => {
    if (score === null) return [];
    const delta = firsts && score - firsts[metric];
    return `${metrics[metric]} ${score.toFixed(2)}` + (firsts ? ` (${delta < 0 ? "" : "+"}${delta.toFixed(2)})` : "");
  }).join("\n");
}

function outputCell({ outputs, scores, unsupported }, index) {
  const text = outputs[index];
  const nodes = index ? marked(text, outputs[0], "ins") : marked(text, outputs[Number(byId("system").value)], "del");
  return cell(underlined(nodes, text, unsupported[index]), scoreLines(scores[index], index ? scores[0] : null));
}

// With many systems, only the first and the chosen one are side by side.
function show(wanted) {
  page = wanted;
  const start = page * PAGE, shown = matches.slice(start, start + PAGE);
  const systems = names.length > MOST_SIDE_BY_SIDE ? [0, Number(byId("system").value)] : [...names.keys()];
  const titles = ["source", "first reference", ...systems.map(index => names[index])];
  byId("outputs").tHead.replaceChildren(element("tr", {}, ...titles.map(title => element("th", {}, title))));
  byId("outputs").tBodies[0].replaceChildren(...shown.map(row => {
    const source = cell([row.source], [row.id, ...row.columns].join("\n"));
    const cells = [source, cell([row.reference]), ...systems.map(index => outputCell(row, index))];
    cells.forEach((made, column) => made.dataset.title = titles[column]);
    return element("tr", {}, ...cells);
  }));
  byId("count").textContent = shown.length ? `${start + 1}–${start + shown.length} of ${matches.length}` : "No matches";
  byId("previous").disabled = !page;
  byId("next").disabled = start + PAGE >= matches.length;
}

function filter() {
  const query = byId("search").value.toLowerCase(), system = Number(byId("system").value);
  const order = byId("order").value, change = (row, metric) => row.scores[system][metric] - row.scores[0][metric];
  const damage = row => judges.reduce((total, judge) => total - change(row, judge), 0);
  const rank = order === "damage" ? damage : row => sign * order * change(row, 0);
  const text = row => row.lowered ??= [row.id, row.source, row.reference, ...row.columns, ...row.outputs].join("\n").toLowerCase();
  matches = rows.filter(row => !query || text(row).includes(query)).sort((a, b) => rank(b) - rank(a));
  show(0);
}

byId("system").append(...names.map((name, value) => element("option", { value }, name)).slice(names.length > 1 ? 1 : 0));
for (const id of ["search", "order", "system"]) byId(id).addEventListener("input", filter);
byId("damaged")?.addEventListener("click", () => { byId("order").value = "damage"; filter(); });
byId("previous").addEventListener("click", () => show(page - 1));
byId("next").addEventListener("click", () => show(page + 1));
filter();
