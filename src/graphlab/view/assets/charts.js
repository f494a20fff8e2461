// The toggles' other views: gradient errors, learning curves, peak memory and all verdicts.

import { MEMORY } from "./choices.js";
import { html, svg } from "./dom.js";
import { howToMeasure } from "./outcome.js";

const DECADES = { least: -16, span: 18 }; // float64 resolves no smaller error
const PLOT = { width: 300, height: 190, left: 56, right: 10, top: 10, bottom: 32 };

/** @param {number} value */
const rounded = (value) => (value == null ? "NaN or infinite" :
  value && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e5) ? value.toExponential(1) : `${+value.toPrecision(3)}`);

/**
 * The shown variants that have what a chart needs, and a sentence for each that has not.
 * @param {Choices} choices @param {(result: ResultEntry) => string} lack
 */
function plotted(choices, lack) {
  const runs = choices.shown.filter(Boolean).map((name, column) => {
    const result = choices.revealed(name);
    const why = result ? lack(result) : choices.mustPredict(name) ? "waits for your prediction." : "has no result yet.";
    return { title: choices.variant(name).title, column, result, why };
  });
  return {
    runs: runs.filter(({ why }) => !why),
    remarks: runs.filter(({ why }) => why).map(({ title, why }) => html("p", {}, `“${title}” ${why}`)),
  };
}

/** @param {ResultEntry} result @param {string} what */
function lacking({ verdict }, what) {
  return `${{ skipped: "was skipped, so it ", raises: "raises, so it " }[verdict] ?? ""}has no ${what}.`;
}

/** @param {{ title: string, column: number }[]} runs */
function chartKey(runs) {
  return html("p", { class: "key" }, runs.map(({ title, column }) =>
    html("span", {}, html("i", { "data-column": column }), title)));
}

/**
 * @param {string} description
 * @param {{ label: string, share: number, text: string, column: number }[]} bars
 * @param {number} [limit] where a dotted line crosses the bars
 */
function barChart(description, bars, limit) {
  const words = bars.map(({ label, text }) => `${label} ${text}`).join(", ");
  return html("div", { class: "bars", role: "img", "aria-label": `${description}: ${words}.` },
    bars.map(({ label, share, text, column }) => [
      html("span", {}, label),
      html("span", { class: "track" },
        html("i", { "data-column": column, style: `width:${100 * share}%` }),
        limit != null && html("u", { style: `left:${100 * limit}%` })),
      html("span", {}, text)]));
}

/** @param {Choices} choices */
export function errorsView(choices) {
  const { runs, remarks } = plotted(choices, (result) => !result.errors.length && lacking(result, "gradient to compare"));
  if (!runs.length) return remarks;
  /** @param {number} error */
  const share = (error) => (error == null ? 1 : Math.max(0, Math.min(1, (Math.log10(error) - DECADES.least) / DECADES.span)));
  const bars = runs.flatMap(({ result, column }) =>
    result.errors.map(([label, error]) => ({ label, column, share: share(error), text: rounded(error) })));
  const { tolerance } = runs[0].result;
  return [
    chartKey(runs), barChart("Gradient error", bars.toSorted((a, b) => a.label.localeCompare(b.label)), share(tolerance)),
    html("p", { class: "quiet" }, "Each bar is the relative error of a network's gradient, on a logarithmic scale. " +
      `Beyond the dotted line, at ${rounded(tolerance)}, the gradient is wrong.`),
    remarks,
    runs.map(({ title, result }) => html("details", { open: "open" }, html("summary", {}, `The numbers of “${title}”`),
      html("table", { class: "numbers" }, result.numbers.map((row, index) =>
        html("tr", {}, row.map((cell) => html(index ? "td" : "th", {}, cell))))),
      result.notes.map((note) => html("p", {}, note)))),
  ];
}

/** @param {Choices} choices */
export function curvesView(choices) {
  const { runs, remarks } = plotted(choices, (result) =>
    !Object.keys(result.curves).length && (result.stopped ?? lacking(result, "learning curve")));
  if (!runs.length) return remarks;
  const metrics = [...new Set(runs.flatMap(({ result }) => Object.keys(result.curves)))];
  const note = html("p", {}, choices.page.training_note);
  const spoils = choices.page.training_note && choices.page.variants.some(({ name }) => choices.mustPredict(name));
  return [
    chartKey(runs),
    html("div", { class: "plots" }, metrics.map((metric) => curvePlot(metric,
      runs.map(({ title, column, result }) => ({ title, column, values: result.curves[metric] ?? [] }))))),
    remarks,
    runs.map(({ title, result }) => result.stopped && html("p", {}, `“${title}” ${result.stopped}`)),
    spoils ? html("details", {}, html("summary", {}, "What the curves of all the fixes show (it gives verdicts away)"), note) : note,
  ];
}

/** @param {string} metric @param {{ title: string, column: number, values: number[] }[]} lines */
function curvePlot(metric, lines) {
  const { width, height, left, right, top, bottom } = PLOT;
  const finite = lines.flatMap(({ values }) => values.filter((value) => value != null));
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const steps = Math.max(...lines.map(({ values }) => values.length));
  /** @type {(index: number) => number} */
  const x = (index) => left + ((width - left - right) * index) / Math.max(1, steps - 1);
  /** @type {(value: number) => number} */
  const y = (value) => top + (height - top - bottom) * (high > low ? (high - value) / (high - low) : 0.5);
  /** @type {(at: number, level: number, anchor: string, text: string) => SVGElement} */
  const label = (at, level, anchor, text) => svg("text", { x: at, y: level, "text-anchor": anchor }, text);
  const words = lines.map(({ title, values }) => `${title}: ${rounded(values.at(-1))}`).join("; ");
  return html("figure", {}, html("b", {}, metric),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Learning curve of ${metric}, at the last step. ${words}.` },
      svg("path", { class: "axes", d: `M${left - 4} ${top}V${height - bottom + 4}H${width - right}` }),
      [...new Set(finite.length ? [low, (low + high) / 2, high] : [])].map((value) => label(left - 8, y(value) + 4, "end", rounded(value))),
      label(left, height - 12, "middle", "1"), label(width - right, height - 12, "end", `${steps}`),
      label((left + width - right) / 2, height - 12, "middle", "training step"),
      // A value that is not finite breaks the line, and one that stands alone is a dot.
      lines.map(({ column, values }) => svg("path", { "data-column": column, d: values.map((value, index) =>
        value == null ? "" : `${values[index - 1] == null ? "M" : "L"}${x(index).toFixed(1)} ${y(value).toFixed(1)}h0`).join("") }))),
    lines.map(({ column, values }) => values.includes(null) &&
      html("p", { class: "key" }, html("span", {}, html("i", { "data-column": column }), `First NaN or infinite at step ${values.indexOf(null) + 1}.`))));
}

/** @param {Choices} choices */
export function memoryView(choices) {
  const job = choices.jobs.get(MEMORY);
  const { memory } = choices.page;
  if (job) return html("p", { class: "status" }, job.running && html("progress", { "aria-label": "Running" }), html("span", { role: "status" }, job.text));
  if (!memory) return html("p", {}, `Memory has not been measured. ${howToMeasure(choices)}`);
  const most = Math.max(...memory.peaks.map(([, bytes]) => bytes));
  const bars = memory.peaks.map(([label, bytes]) => ({ label, column: 0, share: bytes / most, text: `${(bytes / 2 ** 20).toFixed(2)} MiB` }));
  return [bars.length > 0 && barChart("Peak memory", bars), html("p", {}, memory.text)];
}

/** @param {Choices} choices */
export function verdictsView(choices) {
  const rows = choices.page.variants.map(({ name, title, absent }) => {
    const result = choices.revealed(name);
    const cells = result ? [html("b", { class: "sign" }, `${result.sign} ${result.headline}`), result.brief]
      : choices.mustPredict(name) ? ["Predict it first", ""] : ["No result", absent];
    return html("tr", { "data-tone": result?.tone }, html("th", { scope: "row" }, title), cells.map((cell) => html("td", {}, cell)));
  });
  return [html("p", { class: "quiet" }, choices.page.caption), html("table", { class: "verdicts" }, rows)];
}
