import { fill, h } from "./dom.ts";

export interface Series {
  name: string;
  /** A class that sets a colour. */
  tone: string;
  /** One for each bar, oldest first. */
  values: number[];
}

export const bars = 30;

const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);

function svg(tag: string, attributes: Record<string, string | number>): SVGElement {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/** Stacked bars, under a figure for each series: its last value, or its total. */
export class Chart {
  readonly element = h("figure", "card stack chart");
  readonly #title: string;
  readonly #span: string;
  readonly #figure: (values: number[]) => number;

  constructor(title: string, span: string, figure: "last" | "total") {
    this.#title = title;
    this.#span = span;
    this.#figure = figure === "total" ? sum : (values) => values.at(-1) ?? 0;
  }

  update(series: Series[]): void {
    const stacks = Array.from({ length: bars }, (_, bar) => series.map(({ values }) => values.at(bar - bars) ?? 0));
    const peak = Math.max(...stacks.map(sum));
    const plot = svg("svg", { viewBox: `0 0 ${bars} ${peak || 1}`, preserveAspectRatio: "none", "aria-hidden": "true" });
    stacks.forEach((stack, bar) =>
      stack.forEach((height, i) => {
        if (height <= 0) return;
        const y = peak - sum(stack.slice(0, i + 1));
        plot.append(svg("rect", { class: series[i]?.tone ?? "", x: bar + 0.1, y, width: 0.8, height }));
      }),
    );
    const figures = series.map(({ name, tone, values }) =>
      h("span", tone, h("b", {}, this.#figure(values).toLocaleString()), " " + name),
    );
    const scale = [`${this.#span} ago`, `peak ${peak.toLocaleString()}`, "now"].map((label) => h("span", {}, label));
    fill(
      this.element,
      h("figcaption", {}, h("h2", {}, this.#title)),
      h("div", "row", ...figures),
      plot,
      h("div", "row scale", ...scale),
    );
  }
}
