// A table that sorts and filters. A column is [title, is numeric]; a cell has text, key, tone and bar,
// and a name also has a hint.

const TABLE_ROW_HEIGHT = 24;
const WIDEST_COLUMN = 90;
const KEPT_AT_THE_END = 12;
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/** The instances of a template differ at the end of their names. */
function shortenedInTheMiddle(text) {
  return [span("start", text.slice(0, -KEPT_AT_THE_END)), span("", text.slice(-KEPT_AT_THE_END))];
}

class Table {
  /** `onpick` and `onhover` take an index into `rows`, however those are sorted. */
  constructor({ label, columns, rows, elastic = [], onpick = () => {}, onhover = () => {} }) {
    Object.assign(this, { columns, rows, onpick });
    this.picked = this.hovered = this.sorting = null;
    this.passes = () => true;
    this.headers = columns.map((_, column) => this.newHeader(column));
    this.list = new Rows({
      role: "grid",
      label,
      rowHeight: TABLE_ROW_HEIGHT,
      head: html("div", { class: "row head", role: "row", "aria-rowindex": 1 }, this.headers),
      draw: (position) => this.newRow(position),
      mark: (position) => this.markOf(this.shown[position]),
      onpick: (position) => this.pick(this.shown[position]),
      onhover: (position) => onhover(position === null ? null : this.shown[position]),
    });
    this.node = this.list.node;
    this.node.classList.add("table");
    this.setWidths(elastic);
    this.arrange();
  }

  /** Rows out of view are not laid out, so the widths are counted in characters. */
  setWidths(elastic) {
    const widths = this.columns.map(([title], column) => {
      const longest = highest(this.rows.map((cells) => cells[column].text.length));
      const most = Math.min(Math.max(longest, title.length), WIDEST_COLUMN) + 3;
      return { most, least: elastic.includes(column) ? Math.min(most, 18) : most };
    });
    styled(this.node, {
      "--columns": widths.map(({ least, most }) => `minmax(${least}ch, ${most}fr)`).join(" "),
      "--least": `${widths.reduce((sum, { least }) => sum + least, 0)}ch`,
    });
  }

  newHeader(column) {
    const [title, isNumeric] = this.columns[column];
    const attributes = { role: "columnheader", class: isNumeric ? "numeric" : null };
    return html(
      "div",
      attributes,
      button(title, () => this.sortBy(column)),
    );
  }

  newRow(position) {
    const cells = this.rows[this.shown[position]].map(({ text, tone, bar, hint }, column) => {
      const classes = [tone, this.columns[column][1] && "numeric", bar != null && "bar"].filter(Boolean);
      const content = hint ? shortenedInTheMiddle(text) : text;
      const cell = html("div", { role: "gridcell", class: classes.join(" "), title: hint ?? text }, content);
      return bar == null ? cell : styled(cell, { "--bar": bar });
    });
    return html("div", { class: "row", role: "row", "aria-rowindex": position + 2 }, cells);
  }

  markOf(index) {
    if (index === this.picked) return "at";
    return index === this.hovered ? "weak" : "";
  }

  /** Numbers start with the highest and texts with A. The third click restores the first order. */
  sortBy(column) {
    const first = this.columns[column][1] ? "descending" : "ascending";
    const second = this.columns[column][1] ? "ascending" : "descending";
    if (this.sorting?.column !== column) this.sorting = { column, order: first };
    else this.sorting = this.sorting.order === first ? { column, order: second } : null;
    this.headers.forEach((header, index) => {
      header.ariaSort = index === this.sorting?.column ? this.sorting.order : null;
    });
    this.arrange();
  }

  filter(passes) {
    this.passes = passes;
    this.arrange();
  }

  arrange() {
    this.shown = [...this.rows.keys()].filter(this.passes);
    if (this.sorting) this.shown.sort((a, b) => this.compare(this.rows[a], this.rows[b]));
    this.list.active = this.shown.indexOf(this.picked);
    this.node.ariaRowCount = this.shown.length + 1;
    this.list.reset(this.shown.length);
  }

  compare(firstRow, secondRow) {
    const { column, order } = this.sorting;
    const [first, second] = [firstRow[column], secondRow[column]];
    const sign = order === "ascending" ? 1 : -1;
    if (first.key != null && second.key != null) return sign * (first.key - second.key);
    // What is unknown goes last, in either order.
    return (first.key == null) - (second.key == null) || sign * naturalOrder(first.text, second.text);
  }

  pick(index) {
    this.picked = index;
    this.list.active = this.shown.indexOf(index);
    this.list.reveal(Math.max(this.list.active, 0), true);
    this.onpick(index);
  }

  hover(index) {
    this.hovered = index;
    this.list.update();
  }
}
