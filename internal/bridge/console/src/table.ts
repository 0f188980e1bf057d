import { fill, h, type Child } from "./dom.ts";

/** A live table. It touches only the cells that change, so that a link keeps its focus. */
export class Table {
  readonly element: HTMLElement;
  readonly #table: HTMLElement;
  readonly #body = h("tbody");
  readonly #note = h("p", "empty", "Loading…");
  #rows = new Map<string, HTMLTableRowElement>();

  constructor(label: string, columns: string[]) {
    const head = h("thead", {}, h("tr", {}, ...columns.map((name) => h("th", { scope: "col" }, name))));
    this.#table = h("table", { "aria-label": label, hidden: "" }, head, this.#body);
    this.element = h("div", "card table", this.#table, this.#note);
  }

  /** The note, if there is one, stands below the rows or in their place. */
  update(rows: [key: string, cells: Child[]][], note: string | false): void {
    const earlier = this.#rows;
    this.#rows = new Map(rows.map(([key]) => [key, earlier.get(key) ?? h("tr")]));
    for (const [key, row] of earlier) if (!this.#rows.has(key)) row.remove();
    rows.forEach(([key, cells], position) => {
      const row = this.#rows.get(key) ?? h("tr");
      if (this.#body.children[position] !== row) this.#body.insertBefore(row, this.#body.children[position] ?? null);
      cells.forEach((content, column) => {
        const [cell, old] = [h("td", {}, content), row.children[column]];
        if (!old) row.append(cell);
        else if (!old.isEqualNode(cell)) old.replaceWith(cell);
      });
    });
    this.#table.hidden = rows.length === 0;
    this.#note.hidden = !note;
    fill(this.#note, note);
  }
}
