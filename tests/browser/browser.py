"""Drives one tab of headless Chromium through its DevTools pipe, which needs no port and no package."""

import json
import subprocess

PROGRAM = "chromium-headless-shell"


class Browser:
    def __init__(self, profile):
        # Chromium reads descriptor 3 and writes 4. Its sandbox cannot start as root, nor in most containers.
        shell = ["sh", "-c", 'DBUS_SYSTEM_BUS_ADDRESS=disabled: exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        flags = ["--remote-debugging-pipe", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
        flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        self.process = subprocess.Popen(
            [*shell, PROGRAM, *flags, f"--user-data-dir={profile}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.unread, self.events, self.session = b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ["Page", "Runtime", "Network", "Log"]:
            self.call(f"{domain}.enable")

    def close(self):
        """Chromium exits when its pipe closes."""
        self.process.communicate()

    def receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read1()
            assert more, "Chromium has exited"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(text))
        return self.events[-1]

    def call(self, method, **params):
        self.process.stdin.write(json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode())
        self.process.stdin.write(b"\0")
        self.process.stdin.flush()
        while "id" not in (reply := self.receive()):
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, method):
        """The parameters of each such event since the page was opened."""
        return [event["params"] for event in self.events if event.get("method") == method]

    def resize(self, width, height=1000, scale=1):
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=scale, mobile=False
        )
        self.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def text(self, selector):
        return self.evaluate(f"document.querySelector({selector!r}).textContent")

    def rows(self, selector):
        rows = f"[...document.querySelector({selector!r}).rows]"
        return self.evaluate(f"{rows}.map(row => [...row.cells].map(cell => cell.textContent))")

    def mouse(self, action, selector, across):
        """Acts at half the element's height, and that fraction of its width."""
        box = self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type=f"mouse{action}", button="left", clickCount=1, **place)

    def drag(self, selector, start, end):
        for action, across in [("Pressed", start), ("Moved", end), ("Released", end)]:
            self.mouse(action, selector, across)

    def click(self, selector, across=0.5):
        self.drag(selector, across, across)

    def extent(self, canvas, colour):
        """The width and height of the box around a canvas's pixels of a CSS colour `rgb(r, g, b)`."""
        return self.evaluate(f"""{{
            const canvas = document.querySelector({canvas!r}), [r, g, b] = {colour!r}.match(/\\d+/g).map(Number);
            const {{ data, width }} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const xs = new Set(), ys = new Set();
            for (let at = 0; at < data.length; at += 4) {{
                if (data[at] === r && data[at + 1] === g && data[at + 2] === b && data[at + 3] === 255) {{
                    xs.add((at / 4) % width);
                    ys.add(Math.floor(at / 4 / width));
                }}
            }}
            [xs, ys].map(set => set.size && Math.max(...set) - Math.min(...set) + 1);
        }}""")
