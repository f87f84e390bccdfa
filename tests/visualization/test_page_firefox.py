"""The web page in headless Firefox, driven by WebDriver BiDi because Playwright needs its own build."""

import base64
import json
import shutil
import subprocess
import time

import pytest

from tests.visualization.samples import PHONE_VIEWPORT

TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.2
TAB, ENTER, ARROW_RIGHT = "\ue004", "\ue007", "\ue014"
PREFERENCES = {
    "network.dns.disabled": True,  # this group keeps the browser offline
    "network.proxy.type": 0,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "nimbus.rollouts.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "network.captive-portal-service.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "browser.newtabpage.enabled": False,  # this group shortens the start-up
    "browser.newtab.preload": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    "layout.frame_rate": 5,  # this group reduces the number of frames
    "ui.prefersReducedMotion": 1,
    "ui.caretBlinkTime": 0,
}


class FirefoxTab:
    def __init__(self, socket):
        self.socket = socket
        self.send_command("session.new", capabilities={})
        self.context = self.send_command("browsingContext.getTree")["contexts"][0]["context"]

    def send_command(self, method, **params):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self.socket.recv(TIMEOUT_SECONDS))
        assert reply["type"] == "success", reply
        return reply["result"]

    def send_context_command(self, command, **params):
        return self.send_command(f"browsingContext.{command}", context=self.context, **params)

    def evaluate(self, expression):
        target = {"context": self.context}
        reply = self.send_command("script.evaluate", expression=expression, target=target, awaitPromise=True)
        return reply.get("result", {}).get("value")

    def wait_for_value(self, expression, expected):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (actual := self.evaluate(expression)) != expected:
            assert time.monotonic() < deadline, actual
            time.sleep(POLL_INTERVAL_SECONDS)

    def wait_for_text(self, selector, expected):
        elements = f"[...document.querySelectorAll('{selector}')]"
        self.wait_for_value(f"{elements}.map((element) => element.textContent).join()", expected)

    def perform_actions(self, **source):
        self.send_command("input.performActions", context=self.context, actions=[source])

    def click(self, selector, pointer_type="mouse"):
        rectangle = f"document.querySelector('{selector}').getBoundingClientRect()"
        box = json.loads(self.evaluate(f"JSON.stringify({rectangle})"))
        center = {"x": int(box["x"] + box["width"] / 2), "y": int(box["y"] + box["height"] / 2)}
        actions = [
            {"type": "pointerMove", **center},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]
        self.perform_actions(
            type="pointer", id=pointer_type, parameters={"pointerType": pointer_type}, actions=actions
        )

    def press_keys(self, keys):
        actions = [{"type": event, "value": key} for key in keys for event in ("keyDown", "keyUp")]
        self.perform_actions(type="key", id="keys", actions=actions)


@pytest.fixture
def tab(tmp_path):
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox on the PATH")
    client = pytest.importorskip("websockets.sync.client")
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
    (tmp_path / "user.js").write_text("".join(lines))
    command = [executable, "--headless", "--profile", tmp_path, "--remote-debugging-port=0", "about:blank"]
    environment = {
        "HOME": str(tmp_path),
        "MOZ_CRASHREPORTER_DISABLE": "1",
        "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1",
    }
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = next(line.split()[-1] for line in process.stderr if "BiDi listening" in line)
            with client.connect(f"{url}/session", proxy=None, max_size=None) as socket:
                yield FirefoxTab(socket)
        finally:
            process.kill()  # the profile is temporary, so nothing needs to be saved


def test_mouse_keyboard_touch_reload_and_back(tab, album_url):
    tab.send_context_command("setViewport", viewport={"width": 900, "height": 500})
    tab.send_context_command("navigate", url=album_url, wait="complete")
    tab.click("#q")
    tab.press_keys("people riding camels")
    tab.wait_for_text("#count", "12 of 38 photos")
    tab.evaluate("scrollTo(0, 700)")
    tab.click('[href$="=18.png"]')
    tab.press_keys(ARROW_RIGHT + TAB * 6 + ENTER)  # four buttons, two objects
    tab.wait_for_text(".title, .box-label.highlighted", "21.png,camel")
    tab.click(".node.r1")
    tab.send_context_command("reload", wait="complete")
    tab.wait_for_text(".title, .box-label.highlighted", "21.png,hat,person")
    tab.send_context_command("traverseHistory", delta=-1)
    tab.wait_for_text("#count, .title", "12 of 38 photos")
    tab.wait_for_value("scrollY", 700)
    assert b"/Subtype /Image" in base64.b64decode(tab.send_context_command("print")["data"])
    tab.send_context_command("traverseHistory", delta=-1)
    tab.wait_for_text("#count", "38 photos")
    tab.wait_for_value("document.querySelector('#q').value", "")

    tab.send_context_command("setViewport", viewport=PHONE_VIEWPORT)
    tab.click(".tile", "touch")
    tab.wait_for_text(".title", "0.png")
    for expected_names in "person,camel", "":
        tab.click(".node.r0", "touch")
        tab.wait_for_text(".box-label.highlighted", expected_names)
