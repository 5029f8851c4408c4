// The tables and the controls. A name from the log reaches the page only as a text node.

const MOST_ROWS = 1024;
const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const model = new Model(data);
const charts = [new Chart(byId("tagChart"), model, "tag"), new Chart(byId("streamChart"), model, "stream")];
// `moment` is the call that the tables describe. `only` is the tag or stream that is drawn alone, if any.
const view = { moment: model.all.peak, only: null };

function make(name, properties, ...children) {
    const element = Object.assign(document.createElement(name), properties);
    element.append(...children);
    return element;
}

// Spells out the characters that would hide, or reorder the text around them.
const visible = text => text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, each => `\\u{${each.codePointAt(0).toString(16)}}`);
const swatch = colour => make("span", { className: "swatch", style: `background: ${colour}` });
const nameOf = group => (group.name ? make("bdi", {}, visible(group.name)) : make("i", {}, "untagged"));
const labelOf = group => make("span", {}, swatch(group.colour), nameOf(group));
const formatSeconds = microseconds => `${microseconds / 1e6} s`;

function describe(call) {
    const number = `call ${formatCount(call + 1)}`;
    return model.times ? `${(model.times[call] / 1e6).toFixed(6)} s, ${number}` : number;
}

function fillTable(id, items, cellsOf) {
    const rows = items.slice(0, MOST_ROWS).map(item => make("tr", {}, ...cellsOf(item).map(cell => make("td", {}, cell))));
    if (items.length > MOST_ROWS) {
        rows.push(make("tr", {}, make("td", { colSpan: 6 }, `and ${formatCount(items.length - MOST_ROWS)} more`)));
    }
    byId(id).replaceChildren(...rows);
}

function draw() {
    view.columns = model.columns(view.axis, view.from, view.to, charts[0].plotWidth);
    charts.forEach(chart => chart.draw(view));
}

function zoomOut() {
    const isTime = byId("axis").value === "time", axis = isTime ? model.times : model.numbers;
    const to = Math.max(axis.at(-1), axis[0] + 1);
    Object.assign(view, { axis, from: axis[0], to, formatPlace: isTime ? formatSeconds : formatCount });
}

function showMoment(call) {
    view.moment = call;
    const total = model.all.live[call], live = model.liveAfter(call);
    const clock = model.times ? ` (${new Date((model.start + model.times[call]) / 1000).toISOString().slice(11, 23)})` : "";
    byId("moment").textContent = `${formatBytes(total)} live at ${call === model.all.peak ? "the peak: " : ""}${describe(call)}`;
    byId("moment").title = `${formatCount(total)} bytes${clock}`;

    for (const by of ["tag", "stream"]) {
        const sums = model.groups[by].map(group => ({ group, bytes: 0, count: 0 }));
        for (const { kind, count } of live) {
            sums[kind[by]].bytes += kind.bytes * count;
            sums[kind[by]].count += count;
        }
        const used = sums.filter(sum => sum.group.peak > 0).sort((a, b) => b.bytes - a.bytes || b.group.peak - a.group.peak);
        fillTable(`${by}s`, used, ({ group, bytes, count }) => [
            make("button", { onclick: () => toggleOnly(group), ariaPressed: group === view.only }, labelOf(group)),
            formatBytes(bytes), `${((100 * bytes) / (total || 1)).toFixed(1)}%`, formatCount(count), formatBytes(group.peak),
        ]);
    }
    live.sort((a, b) => b.kind.bytes * b.count - a.kind.bytes * a.count);
    fillTable("blocks", live, ({ kind, count }) => [
        labelOf(model.groups.tag[kind.tag]), data.streams[kind.stream], formatBytes(kind.bytes), formatCount(count),
        formatBytes(kind.bytes * count),
    ]);
    draw();
}

function goTo(call) {
    if (view.axis[call] < view.from || view.axis[call] > view.to) zoomOut();
    showMoment(call);
}

function toggleOnly(group) {
    const only = (view.only = group === view.only ? null : group);
    model.shown = only ? model.select(kind => kind[only.by] === only.index) : model.all;
    for (const caption of document.querySelectorAll(".only")) {
        caption.replaceChildren(...(only ? ["only ", nameOf(only), " (click its name again for all)"] : []));
    }
    showMoment(view.moment);
}

function showTip(chart, event) {
    const x = chart.columnAt(event), { call, reserved, failures } = view.columns[x], tip = byId("tip");
    const line = (...parts) => make("div", {}, ...parts);
    const layers = [...chart.stacks[x]].map((bytes, layer) => bytes > 0
        && line(swatch(chart.colours[layer]), chart.named[layer] ? nameOf(chart.named[layer]) : make("i", {}, "others"), ` ${formatBytes(bytes)}`));
    tip.replaceChildren(line(make("b", {}, describe(call))),
        line(`${formatBytes(model.shown.live[call])} live, ${formatBytes(reserved)} reserved`),
        ...layers.filter(Boolean).reverse(), failures.length ? line(`Failed allocations: ${formatCount(failures.length)}`) : "");
    tip.hidden = false;
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
}

function listen(chart) {
    const { canvas } = chart, band = byId("band");
    let pressed = null;
    const dragged = event => [pressed, chart.columnAt(event)].sort((a, b) => a - b);
    canvas.onpointerdown = event => {
        if (event.button !== 0) return;
        pressed = chart.columnAt(event);
        canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = event => {
        showTip(chart, event);
        if (pressed === null) return;
        const [first, last] = dragged(event), { left, top, height } = canvas.getBoundingClientRect();
        band.style = `left: ${left + MARGIN.left + first}px; width: ${last - first + 1}px; top: ${top}px; height: ${height}px`;
        band.hidden = false;
    };
    canvas.onpointerup = event => {
        if (pressed === null) return;
        const [first, last] = dragged(event), { from, to, columns } = view, step = (to - from) / columns.length;
        if (last - first < 4) {
            showMoment(columns[pressed].call);
        } else {
            Object.assign(view, { from: Math.floor(from + first * step), to: Math.min(Math.ceil(from + (last + 1) * step), to) });
            draw();
        }
    };
    canvas.onlostpointercapture = () => {
        pressed = null;
        band.hidden = true;
    };
    canvas.onpointerleave = () => (byId("tip").hidden = true);
}

document.title = `${visible(data.title)} - Tensorhold report`;
byId("title").append(make("bdi", {}, visible(data.title)));
byId("peakLive").textContent = formatBytes(model.all.live[model.all.peak]);
byId("peakReserved").textContent = formatBytes(model.reserved[placeOfMost(model.reserved)]);
byId("calls").textContent = formatCount(model.calls.length);
byId("failed").textContent = formatCount(model.failures.length);
byId("notes").append(...data.notes.map(note => make("li", {}, note)));
byId("failureTable").hidden = !model.failures.length;
fillTable("failures", model.failures, ({ call, line, bytes, tag }) => [
    make("button", { onclick: () => goTo(call) }, describe(call)), formatCount(line), nameOf(model.groups.tag[tag]),
    bytes ? formatBytes(bytes) : "unknown", formatBytes(model.all.live[call]), formatBytes(model.reserved[call]),
]);

if (!model.times) byId("axis").options[0].remove();
byId("axis").onchange = byId("reset").onclick = () => {
    zoomOut();
    draw();
};
byId("toPeak").onclick = () => goTo(model.shown.peak);
charts.forEach(listen);
zoomOut();
showMoment(view.moment);
new ResizeObserver(() => charts[0].plotWidth !== view.columns.length && draw()).observe(charts[0].canvas);
