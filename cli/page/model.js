// The trace and the sums over it. Nothing here touches the page.
//
// A call is one row of the log, numbered from 0. The data has:
//   kinds     [bytes, tag, stream] for each kind of block; the last two are places in `tags` and `streams`
//   calls     for each call, k if it allocates a block of kinds[k - 1], -k if it frees one, or else 0
//   steps     for each call, the microseconds since the one before, or since midnight; empty if times are unusable
//   reserved  [call, bytes] for each change
//   failures  [call, line, bytes, tag] for each failed allocation

// The first place in the ascending `values` that holds `value` or more.
function lowerBound(values, value) {
    let low = 0;
    for (let high = values.length; low < high;) {
        const middle = (low + high) >>> 1;
        if (values[middle] < value) low = middle + 1;
        else high = middle;
    }
    return low;
}

// The first place of the largest value.
function placeOfMost(values, first = 0, end = values.length) {
    let most = first;
    for (let place = first + 1; place < end; ++place) {
        if (values[place] > values[most]) most = place;
    }
    return most;
}

class Model {
    constructor(data) {
        const count = data.calls.length;
        this.calls = Int32Array.from(data.calls);
        this.kinds = data.kinds.map(([bytes, tag, stream]) => ({ bytes, tag, stream }));
        this.failures = data.failures.map(([call, line, bytes, tag]) => ({ call, line, bytes, tag }));
        this.failedCalls = this.failures.map(failure => failure.call);

        this.numbers = new Float64Array(count);
        for (let call = 0; call < count; ++call) this.numbers[call] = call + 1;
        if (data.steps.length) {
            this.start = data.steps[0];
            this.times = new Float64Array(count);
            for (let call = 1; call < count; ++call) this.times[call] = this.times[call - 1] + data.steps[call];
        }
        this.reserved = new Float64Array(count);
        data.reserved.forEach(([call, bytes], place) => this.reserved.fill(bytes, call, data.reserved[place + 1]?.[0]));

        this.groups = { tag: this.makeGroups("tag", data.tags), stream: this.makeGroups("stream", data.streams) };
        this.all = this.shown = this.select(() => true);
    }

    // For each tag or stream, its name, its count of calls and the most that it ever holds.
    makeGroups(by, names) {
        const groups = names.map((name, index) => ({ by, index, name, calls: 0, peak: 0 }));
        const groupOf = Int32Array.from(this.kinds, kind => kind[by]);
        const sizes = Float64Array.from(this.kinds, kind => kind.bytes);
        const live = new Float64Array(names.length);
        for (let call = 0; call < this.calls.length; ++call) {
            const code = this.calls[call], kind = Math.abs(code) - 1;
            if (code === 0) continue;
            const index = groupOf[kind];
            live[index] += Math.sign(code) * sizes[kind];
            ++groups[index].calls;
            if (live[index] > groups[index].peak) groups[index].peak = live[index];
        }
        return groups;
    }

    // The blocks whose kind passes `test`: each kind's size or 0, their bytes after each call, and their peak's call.
    select(test) {
        const sizes = Float64Array.from(this.kinds, kind => (test(kind) ? kind.bytes : 0));
        const live = new Float64Array(this.calls.length);
        for (let call = 0, bytes = 0; call < live.length; ++call) {
            const code = this.calls[call];
            if (code !== 0) bytes += Math.sign(code) * sizes[Math.abs(code) - 1];
            live[call] = bytes;
        }
        return { sizes, live, peak: placeOfMost(live) };
    }

    // The kinds that are live after the call, each with its count of blocks.
    liveAfter(last) {
        const counts = new Int32Array(this.kinds.length + 1);
        for (let call = 0; call <= last; ++call) counts[Math.abs(this.calls[call])] += Math.sign(this.calls[call]);
        const live = [];
        this.kinds.forEach((kind, place) => counts[place + 1] && live.push({ kind, count: counts[place + 1] }));
        return live;
    }

    // Cuts [from, to] of `axis` into columns. Each stands for its call with the most shown bytes, and has the most
    // that was reserved at any of its calls, so no peak falls between two columns.
    columns(axis, from, to, count) {
        const columns = [];
        for (let column = 1, first = lowerBound(axis, from); column <= count; ++column) {
            const end = lowerBound(axis, column === count ? Math.floor(to) + 1 : from + ((to - from) * column) / count);
            // What the call before left behind lasts into this column.
            const carried = Math.max(first - 1, 0);
            columns.push({
                call: placeOfMost(this.shown.live, carried, end),
                reserved: this.reserved[placeOfMost(this.reserved, carried, end)],
                failures: this.failedCalls.slice(lowerBound(this.failedCalls, first), lowerBound(this.failedCalls, end)),
            });
            first = end;
        }
        return columns;
    }

    // For each column, the shown bytes in each of `count` layers. `layerOf` gives each kind's layer.
    stacks(columns, layerOf, count) {
        const layers = new Float64Array(count), { sizes } = this.shown, { calls } = this;
        let next = 0;
        return columns.map(column => {
            for (let call = next; call <= column.call; ++call) {
                const code = calls[call], kind = Math.abs(code) - 1;
                if (code !== 0) layers[layerOf[kind]] += Math.sign(code) * sizes[kind];
            }
            next = column.call + 1;
            return layers.slice();
        });
    }
}
