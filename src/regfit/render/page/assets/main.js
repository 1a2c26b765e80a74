// The table of kernels, its filters, and the details of the chosen kernel.

const CARDS = {
  advice: adviceCard,
  curves: curvesCard,
  pressure: pressureCard,
  shares: sharesCard,
  staircase: staircaseCard,
  table: tableCard,
  terms: termsCard,
  timings: timingsCard,
};

function drawCard(card) {
  return CARDS[card.kind](card);
}

function findingsCell([first, ...others]) {
  if (!first) return { text: "–", tone: "dim" };
  return { text: others.length ? `${first} +${others.length}` : first, tone: "warn" };
}

function kernelTable({ columns, rows }) {
  const cells = rows.map(({ label: name, demangled, cells: figures, codes }) => [
    { text: name, hint: demangled, tone: "name" },
    ...figures,
    findingsCell(codes),
  ]);
  const table = new Table({
    label: "Kernels",
    columns: [["Kernel", false], ...columns, ["Findings", false]],
    rows: cells,
    elastic: [0],
    onpick: (index) => showDetail(rows[index], index, () => table.picked === index),
  });
  return table;
}

async function showDetail(row, index, isStillChosen) {
  const detail = document.getElementById("detail");
  detail.ariaBusy = true;
  const { verdict, findings, cards } = await unpacked(`detail-${index}`);
  if (!isStillChosen()) return;
  const [outcome] = verdict.text.split(":");
  const head = html(
    "header",
    { class: "full" },
    html("h2", {}, row.demangled),
    html(
      "p",
      { class: "verdict" },
      html("b", { class: verdict.tone }, outcome),
      verdict.text.slice(outcome.length),
    ),
    html(
      "p",
      { class: "dim" },
      row.origin,
      row.name === row.demangled ? null : html("code", { title: row.name }, row.name),
    ),
  );
  const parts = [head, findings.length && findingsList(findings), ...cards.flatMap(drawCard)];
  detail.replaceChildren(...parts.filter(Boolean));
  detail.hidden = false;
  detail.ariaBusy = false;
  history.replaceState(null, "", `#${index + 1}`);
}

/** Every word must be in the kernel's names, file, architecture or findings. `*` stands for anything. */
function matcher(query) {
  const words = query
    .toLowerCase()
    .split(/\s+/)
    .map((word) => word.split("*"));
  const hasInOrder = (text, pieces) => {
    let from = 0;
    return pieces.every((piece) => {
      const at = text.indexOf(piece, from);
      from = at + piece.length;
      return at >= 0;
    });
  };
  return (text) => words.every((pieces) => hasInOrder(text, pieces));
}

/** A button for each finding, which keeps only the kernels that have it. */
function findingChips(rows, chosen, onchange) {
  const counts = new Map();
  for (const code of rows.flatMap(({ codes }) => codes)) counts.set(code, (counts.get(code) ?? 0) + 1);
  const toggle = (code) => (event) => {
    if (!chosen.delete(code)) chosen.add(code);
    event.currentTarget.ariaPressed = chosen.has(code);
    onchange();
  };
  return [...counts]
    .sort((a, b) => b[1] - a[1])
    .map(([code, count]) =>
      button([code, html("b", {}, digits(count))], toggle(code), { class: "chip", "aria-pressed": false }),
    );
}

function filterBar(table, rows) {
  const input = document.getElementById("filter");
  const status = html("span", { class: "status", role: "status" }, counted(rows.length, "row"));
  const texts = rows.map((row) =>
    [row.demangled, row.name, row.origin, ...row.codes].join(" ").toLowerCase(),
  );
  const chosen = new Set();

  function apply() {
    const matches = matcher(input.value);
    const hasChosen = ({ codes }) => !chosen.size || codes.some((code) => chosen.has(code));
    table.filter((index) => hasChosen(rows[index]) && matches(texts[index]));
    const all = counted(rows.length, "row");
    status.textContent = table.shown.length === rows.length ? all : `${digits(table.shown.length)} of ${all}`;
    document.getElementById("detail").hidden = !table.shown.length;
    if (!table.shown.includes(table.picked)) table.picked = null;
    if (table.picked === null && table.shown.length) table.pick(table.shown[0]);
  }

  input.addEventListener("input", apply);
  input.addEventListener(
    "keydown",
    (event) => ["Enter", "ArrowDown"].includes(event.key) && table.node.focus(),
  );
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === input || hasModifier(event)) return;
    event.preventDefault();
    input.focus();
    input.select();
  });
  return html("header", { class: "filters" }, status, findingChips(rows, chosen, apply));
}

function switchTheme() {
  const root = document.documentElement;
  const current =
    root.style.colorScheme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.style.colorScheme = current === "dark" ? "light" : "dark";
}

function start(overview) {
  const { rows, findings, notes, legend: remarks } = overview;
  document.getElementById("theme").addEventListener("click", switchTheme);
  filled(document.getElementById("overall"), {}, [
    findings.length ? findingsList(findings) : null,
    notes.map((note) => html("p", { class: "dim" }, prose(note))),
  ]);
  document.getElementById("filter").hidden = rows.length < 2;
  document.getElementById("kernels").hidden = !rows.length;
  document.getElementById("detail").ariaBusy = rows.length > 0;
  if (!rows.length) return;
  const table = kernelTable(overview);
  filled(document.getElementById("kernels"), {}, [
    rows.length > 1 && filterBar(table, rows),
    table.node,
    remarks.length > 0 &&
      html(
        "p",
        { class: "readout wraps" },
        remarks.map((remark) => span("", remark)),
      ),
  ]);
  const pickLinked = () =>
    table.pick(clamp(Number.parseInt(location.hash.slice(1)) || 1, 1, rows.length) - 1);
  addEventListener("hashchange", pickLinked);
  pickLinked();
}

start(await unpacked("overview"));
