// What the site adds to its theme. Without scripts, every page can still be read.

/** Open a figure at its full size, in a dialog that a click or Escape closes. */
function enlargeFigures() {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.className = "enlarged";
  dialog.addEventListener("click", () => dialog.close());
  for (const image of document.querySelectorAll(".cell_output img")) {
    const button = Object.assign(document.createElement("button"), {className: "enlarge"});
    button.title = "Enlarge the figure";
    image.replaceWith(button);
    button.append(image);
    button.addEventListener("click", () => {
      const close = Object.assign(document.createElement("button"), {textContent: "Close"});
      dialog.replaceChildren(close, image.cloneNode());
      dialog.showModal();
    });
  }
}

/** Give book.css what it needs to stack a table of results: its grid, and each row's labels. */
function describeResults(table) {
  const first = table.tBodies[0].rows[0];
  const levels = first.querySelectorAll("th").length;
  const joined = (labels) => labels.map((label) => label.textContent).filter(Boolean).join(" · ");
  table.style.setProperty("--columns", first.cells.length - levels);
  for (const row of table.tHead.rows) {
    let column = 0;
    for (const heading of row.cells) {
      heading.classList.toggle("stub", column < levels);
      heading.style.setProperty("--span", heading.colSpan);
      column += heading.colSpan;
      heading.innerHTML = heading.innerHTML.replaceAll("_", "_<wbr>");
    }
    row.dataset.labels = joined([...row.querySelectorAll(".stub")]);
  }
  let labels = [];
  for (const row of table.tBodies[0].rows) {
    // An outer label is written only in the first of its rows.
    const own = row.querySelectorAll("th");
    labels = [...labels.slice(0, levels - own.length), ...own];
    row.dataset.labels = joined(labels);
  }
}

/** Stacked, a table of words has a line for each cell, which must then name its column. */
function describeWords(table) {
  for (const cell of table.querySelectorAll("td")) {
    cell.dataset.heading = table.tHead.rows[0].cells[cell.cellIndex].textContent;
  }
}

/**
 * Fit each table to the page, by stacking it if wrapping its headings is not enough.
 * Whatever is still too wide, an equation too, says so and lets the keyboard scroll it.
 */
function fitTables() {
  document.querySelectorAll("table.dataframe:has(thead):has(td)").forEach(describeResults);
  document.querySelectorAll("table.table:has(thead)").forEach(describeWords);
  const overflows = (box) => box.scrollWidth > box.clientWidth + 1;
  const fit = (box) => {
    box.classList.remove("stacked", "scrolls");
    box.classList.toggle("stacked", overflows(box));
    box.classList.toggle("scrolls", overflows(box));
    box.tabIndex = overflows(box) ? 0 : -1;
  };
  // Fitting changes a box's height, which an observer may not do while it reports.
  const watcher = new ResizeObserver((changes) =>
    requestAnimationFrame(() => changes.forEach(({target}) => fit(target))));
  const boxes = ".output.text_html:has(table), .pst-scrollable-table-container, div.math";
  for (const box of document.querySelectorAll(boxes)) {
    fit(box);
    watcher.observe(box);
  }
}

/** Draw each slider's figure, and again whenever its control moves. */
function connectSliders() {
  for (const slider of document.querySelectorAll(".slider")) {
    const {layout, positions} = JSON.parse(slider.querySelector("[type='application/json']").text);
    const control = slider.querySelector("input");
    const draw = () => {
      const {label, headline, traces} = positions[control.value];
      slider.querySelector("label b").textContent = label;
      slider.querySelector("output").textContent = headline;
      control.setAttribute("aria-valuetext", label);
      const options = {displayModeBar: false, responsive: true};
      Plotly.react(slider.querySelector(".plot"), traces, layout, options);
    };
    control.addEventListener("input", draw);
    // After Back, a browser restores the control's position late, and with no input event.
    addEventListener("pageshow", () => setTimeout(draw));
    draw();
  }
}

document.addEventListener("DOMContentLoaded", () => {
  enlargeFigures();
  fitTables();
  connectSliders();
});
