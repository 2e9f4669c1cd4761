// Navigation (URL key: view), and sorting and filtering the table of all runs (URL keys: sort and find).

/** A click on a share in one of these columns opens the responses that it counts. */
const FLAGS = { Unreadable: "unreadable", Refused: "refused", Truncated: "truncated", "Off format": "off_format" };

/** Open a section, or the run of a row or a point. The URL's other keys stay, so that no state is lost. */
function handleClick(event) {
  const { view, run } = event.target.closest("[data-view], [data-run]")?.dataset ?? {};
  if (!(view || (run && pageData.runs.length)) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (!event.target.closest("a") && String(getSelection())) return; // the user is selecting text
  event.preventDefault();
  const cell = event.target.closest("td");
  const heading = cell?.closest("table").rows[0].cells[cell.cellIndex].textContent;
  const show = parseFloat(cell?.textContent) > 0 ? FLAGS[heading] : null;
  const reset = { beside: null, doc: null, trial: null, search: null };
  urlState.update(view ? { view } : { view: "documents", run, show, ...reset });
  $(view ?? "documents").scrollIntoView();
  focusElement($(view ?? "list"));
}

/** Scroll to the section that a link names or, without `view`, to the one that its other keys belong to. */
function scrollToView(state) {
  const implied = state.sort || state.find ? "all" : null;
  const isViewer = ["run", "beside", "doc", "trial", "show", "search"].some((key) => key in state);
  $(state.view ?? (isViewer ? "documents" : implied))?.scrollIntoView();
}

/** Make a table's links one Tab stop, with arrow keys between them. Returns a function that resets the stop. */
function enableArrowKeys(body) {
  const getLinks = () => [...body.querySelectorAll("tr:not([hidden]) a")];
  const setTabStop = (stop) => body.querySelectorAll("a").forEach((link) => (link.tabIndex = link === stop ? 0 : -1));
  body.addEventListener("focusin", (event) => setTabStop(event.target));
  body.onkeydown = (event) => {
    const links = getLinks();
    links[getNextIndex(event, links.indexOf(event.target), links.length)]?.focus();
  };
  setTabStop(getLinks()[0]);
  return () => setTabStop(getLinks()[0]);
}

/** Sort numbers by value, and text naturally ("4-shot" before "16-shot"). Dashes are always last. */
function sortRows(rows, column, direction) {
  const getText = (row) => row.cells[column].textContent;
  const getNumber = (row) => parseFloat(getText(row).replace(/[[,]/g, ""));
  const compareText = (a, b) => getText(a).localeCompare(getText(b), "en", { numeric: true });
  const compare = rows[0].cells[column].matches(".number") ? (a, b) => getNumber(a) - getNumber(b) : compareText;
  return rows.toSorted((a, b) => (getText(a) === "–") - (getText(b) === "–") || direction * compare(a, b) || 0);
}

function startRunsTable() {
  const [body] = $("runs").tBodies;
  const [rows, headings] = [[...body.rows], [...$("runs").rows[0].cells]];
  const resetTabStop = enableArrowKeys(body);
  for (const heading of headings) {
    const [ascending, descending] = [heading.textContent, `-${heading.textContent}`];
    const [first, second] = heading.matches(".number") ? [descending, ascending] : [ascending, descending];
    heading.onclick = () => urlState.update({ view: "all", sort: urlState.current.sort === first ? second : first });
  }
  urlState.bindControl($("find"), "find", { view: "all" });
  urlState.subscribe(({ sort = "", find = "" }, previous) => {
    if (previous && sort === (previous.sort ?? "") && find === (previous.find ?? "")) return;
    const column = headings.findIndex((heading) => heading.textContent === sort.replace(/^-/, ""));
    const [direction, ariaSort] = sort.startsWith("-") ? [-1, "descending"] : [1, "ascending"];
    headings.forEach((heading, index) => (heading.ariaSort = index === column ? ariaSort : null));
    for (const row of rows) {
      const texts = [...row.querySelectorAll(":scope > :not(.number)")].map((cell) => cell.textContent);
      const text = [row.dataset.run, ...texts].join(" ").toLowerCase();
      row.hidden = !find.toLowerCase().split(/\s+/).every((word) => text.includes(word));
    }
    const focused = document.activeElement;
    body.append(...(column < 0 ? rows : sortRows(rows, column, direction)));
    resetTabStop();
    if (body.contains(focused)) focusElement(focused.closest("tr").hidden ? $("find") : focused);
    const visibleCount = rows.filter((row) => !row.hidden).length;
    $("match-count").textContent = `${visibleCount} of ${rows.length} rows. Click a heading to sort.`;
  });
}

if (pageData.runs.length) startViewer();
addEventListener("click", handleClick);
document.querySelectorAll("table:not(#runs) tbody").forEach(enableArrowKeys);
startRunsTable();
urlState.onExternalLink(scrollToView);
