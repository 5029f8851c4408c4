// One stacked chart on a canvas, and the text of its numbers.

const COLOURS = ["#3b6fb6", "#f0a03c", "#3fa58a", "#9467bd", "#6cc3e6", "#a5703f", "#e58fbf", "#a9bd3c", "#1f5560", "#f2d354"];
const OTHER_COLOUR = "#98a1ae";
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const MARGIN = { left: 66, right: 10, top: 32, bottom: 22 };

const formatCount = count => count.toLocaleString("en-US");

function formatBytes(bytes) {
    let unit = 0;
    for (; bytes >= 1023.995; ++unit) bytes /= 1024;
    return `${bytes.toFixed(unit ? 2 : 0)} ${UNITS[unit]}`;
}

// Round values in [from, to], at most about `count` of them, and at least 1 apart.
function ticks(from, to, count) {
    const least = Math.max((to - from) / count, 1), power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find(factor => factor * power >= least), values = [];
    for (let value = Math.ceil(from / step) * step; value <= to; value += step) values.push(value);
    return values;
}

class Chart {
    // The groups with the highest peaks get a layer and a colour each, the steadiest lowest. The rest share the top.
    constructor(canvas, model, by) {
        Object.assign(this, { canvas, model });
        const groups = model.groups[by];
        const largest = groups.filter(group => group.peak > 0).sort((a, b) => b.peak - a.peak).slice(0, COLOURS.length);
        this.named = [...largest].sort((a, b) => a.calls - b.calls);
        this.colours = [...this.named.map(group => COLOURS[largest.indexOf(group)]), OTHER_COLOUR];
        const layers = groups.map(group => (this.named.includes(group) ? this.named.indexOf(group) : this.named.length));
        groups.forEach(group => (group.colour = this.colours[layers[group.index]]));
        this.layerOf = Uint8Array.from(model.kinds, kind => layers[kind[by]]);
    }

    // In CSS pixels, each of which is one column.
    get plotWidth() {
        return Math.max(this.canvas.clientWidth - MARGIN.left - MARGIN.right, 1);
    }

    columnAt(event) {
        const column = Math.floor(event.clientX - this.canvas.getBoundingClientRect().left - MARGIN.left);
        return Math.min(Math.max(column, 0), this.plotWidth - 1);
    }

    draw({ columns, axis, from, to, formatPlace, moment, only }) {
        const { canvas, model } = this, pen = canvas.getContext("2d"), width = columns.length;
        const height = canvas.clientHeight - MARGIN.top - MARGIN.bottom, scale = devicePixelRatio;
        canvas.width = Math.round(canvas.clientWidth * scale);
        canvas.height = Math.round(canvas.clientHeight * scale);
        pen.font = `${11 * scale}px system-ui, sans-serif`;
        pen.textBaseline = "middle";

        // Coordinates start at the plot's lower left corner. Edges fall on the screen's pixels, so nothing is blurred.
        const across = x => Math.round((MARGIN.left + x) * scale), up = y => Math.round((MARGIN.top + height - y) * scale);
        const box = (colour, x, y, wide, high) => {
            pen.fillStyle = colour;
            pen.fillRect(across(x), up(y + high), Math.max(across(x + wide) - across(x), 1), up(y) - up(y + high));
        };
        const text = (colour, words, x, y, align) => {
            const wide = pen.measureText(words).width;
            pen.fillStyle = colour;
            pen.fillText(words, Math.min(across(x) - wide * align, canvas.width - wide), up(y));
        };
        const most = Math.max(1, ...columns.map(each => Math.max(model.shown.live[each.call], only ? 0 : each.reserved)));
        const yOf = bytes => (bytes / most) * height;
        const xOf = place => Math.min(Math.floor(((place - from) / (to - from)) * width), width - 1);

        if (!only) columns.forEach((column, x) => box("#eceff3", x, 0, 1, yOf(column.reserved)));
        const unit = Math.floor(Math.log2(most) / 10), step = Math.max(1024 ** unit / 10, 1);
        for (const bytes of ticks(0, most / step, height / 32).map(value => value * step)) {
            box("#dfe3e9", 0, yOf(bytes) - 1, width, 1);
            text("#5f6b7c", `${+(bytes / 1024 ** unit).toFixed(1)} ${UNITS[unit]}`, -6, yOf(bytes), 1);
        }
        for (const place of ticks(from, to, width / 90)) {
            box("#98a1ae", xOf(place), -4, 1, 4);
            text("#5f6b7c", formatPlace(place), xOf(place), -13, 0.5);
        }

        this.stacks = model.stacks(columns, this.layerOf, this.colours.length);
        columns.forEach((column, x) => {
            let below = 0;
            this.stacks[x].forEach((bytes, layer) => {
                if (bytes > 0) box(this.colours[layer], x, yOf(below), 1, yOf(bytes));
                below += bytes;
            });
            if (!only) {
                const here = yOf(column.reserved), before = yOf(columns[Math.max(x - 1, 0)].reserved);
                box("#1c2330", x, Math.min(here, before), 1, Math.abs(here - before) + 2);
            }
        });
        // Marks stay above the stack, where they cannot cover a peak that is one column wide.
        const mark = (colour, x, sign, above) => {
            const top = yOf(model.shown.live[columns[x].call]);
            for (let y = height + above - 7; y > top + 2; y -= 6) box(colour, x, y - 2, 1, 3);
            text(colour, sign, x + 0.5, height + above, 0.5);
        };
        if (axis[moment] >= from && axis[moment] <= to) {
            mark("#1c2330", xOf(axis[moment]), moment === model.all.peak ? "peak" : "\u25c6", 24);
        }
        columns.forEach((column, x) => column.failures.length && mark("#d1121b", x, "\u25bc", 10));
    }
}
