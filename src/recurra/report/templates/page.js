const { pool, sections, series } = JSON.parse(document.getElementById("data").textContent);
const config = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };
const piece = number => structuredClone(pool[number]);  // Plotly writes to what it is given

function scaleInPrint(chart) {
  const drawings = chart.querySelectorAll(".main-svg");
  const [width, height] = ["width", "height"].map(name => drawings[0].getAttribute(name));
  drawings.forEach(drawing => drawing.setAttribute("viewBox", `0 0 ${width} ${height}`));
  chart.style.cssText = `--width: ${width}px; --shape: ${width} / ${height}`;
}

// A finger cannot drag a chart, since that scrolls the page, so on a phone buttons zoom and move along the x axis.
function addZoomButtons(chart) {
  const move = (shift, zoom) => {
    const { range, type } = chart.layout.xaxis, dated = type === "date";
    const parse = text => Date.parse(text.length > 10 ? `${text.replace(" ", "T")}Z` : text);  // both as UTC
    const [start, end] = dated ? range.map(parse) : range;
    const middle = (start + end) / 2 + shift * (end - start), half = (end - start) / 2 / zoom;
    const ends = [middle - half, middle + half].map(x => dated ? new Date(x).toISOString().slice(0, -1) : x);
    Plotly.relayout(chart, { "xaxis.range": ends });
  };
  const actions = [
    ["Move left", "\u2190", () => move(-0.4, 1)],
    ["Zoom in", "+", () => move(0, 2)],
    ["Zoom out", "\u2212", () => move(0, 0.5)],
    ["Move right", "\u2192", () => move(0.4, 1)],
    ["Show all", "All", () => Plotly.relayout(chart, { "xaxis.autorange": true })],
  ];
  const row = Object.assign(document.createElement("div"), { className: "zoom" });
  row.append(...actions.map(([ariaLabel, textContent, onclick]) =>
    Object.assign(document.createElement("button"), { ariaLabel, textContent, onclick })));
  chart.after(row);
}

// A series' name, charts and values are set together, so that they cannot disagree.
function show(section, [charts, columns]) {
  section.querySelectorAll("figure").forEach((figure, i) => {
    const [name, note, look, traces] = charts[i], chart = figure.querySelector(".chart"), layout = piece(look);
    const still = chart.querySelector(".still");
    still?.remove();
    layout.title.text = name;
    Plotly.react(chart, traces.map(([style, x, y]) => ({ ...piece(style), x: piece(x), y: piece(y) })), layout, config);
    figure.querySelector("figcaption").textContent = pool[note];
    if (still) {
      chart.on("plotly_afterplot", () => scaleInPrint(chart));
      scaleInPrint(chart);
      addZoomButtons(chart);
      // Plotly would take a finger's swipe for a zoom. Kept from it, the swipe scrolls the page.
      figure.addEventListener("touchstart", event => event.stopPropagation(), { capture: true, passive: true });
    }
  });
  if (columns.length) {
    section.querySelector("tbody").replaceChildren(...pool[columns[0]].map((_, i) => {
      const row = document.createElement("tr");
      columns.forEach(column => row.insertCell().textContent = pool[column][i]);
      return row;
    }));
  }
}

function startPicker(section, picker, list) {
  const choose = number => {
    picker.value = number;
    const [charts, columns] = series[number], follower = document.querySelector(".follows");
    show(section, [charts, columns]);
    if (follower) show(follower, [charts.slice(-1), []]);
    section.querySelector(".chosen")?.replaceChildren(picker.selectedOptions[0].textContent);
    history.replaceState({ series: number }, "");  // for Back and for a reload
  };
  picker.addEventListener("change", () => choose(picker.value));
  list.querySelector("tbody").addEventListener("click", ({ target }) => {
    if (target.matches("button")) {
      choose(target.value);
      section.scrollIntoView();
    }
  });
  if (history.state?.series in series) choose(history.state.series);
}

function startSearchAndSort(list) {
  const body = list.querySelector("tbody"), rows = [...body.rows], headers = [...list.querySelectorAll("th")];
  const texts = rows.map(row => [...row.cells].filter((_, i) => !headers[i].matches(".number"))
    .map(cell => cell.textContent.toLowerCase()).join("\n"));
  list.querySelector("input").addEventListener("input", ({ target }) => {
    rows.forEach((row, i) => row.hidden = !texts[i].includes(target.value.trim().toLowerCase()));
  });
  headers.forEach((header, column) => {
    const button = document.createElement("button"), numeric = header.matches(".number");
    button.append(...header.childNodes);
    header.append(button);
    header.addEventListener("click", () => {
      const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headers.forEach(other => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const compare = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
      const keyed = rows.map(row => {
        const text = row.cells[column].textContent;
        return { row, empty: !text, key: numeric ? parseFloat(text.replaceAll(",", "").replace("inf", "Infinity")) : text };
      });
      body.replaceChildren();
      keyed.sort((a, b) => a.empty - b.empty || sign * compare(a.key, b.key)).forEach(({ row }) => body.append(row));
    });
  });
}

document.body.classList.add("live");
document.querySelectorAll("[hidden]").forEach(control => control.hidden = false);
sections.forEach((view, i) => view && show(document.getElementById(`s${i}`), view));
const list = document.querySelector(".lists");
if (list) {
  startSearchAndSort(list);
  startPicker(document.querySelector(".picks"), document.querySelector("select"), list);
}
