"""Running a script in a page, in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
from tempfile import TemporaryDirectory

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
_OFFLINE = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--window-size=1200,900"),
)


def run_browser_script(page, script):
    """Load a copy of `page`, and return the value of the JavaScript function body `script`."""
    report = f"const value = (() => {{{script}}})(); document.body.innerHTML = '<pre></pre>';"
    report += "document.querySelector('pre').textContent = JSON.stringify(value);"
    instrumented = page.with_name(f"driven-{page.name}")
    driver = f"<script>addEventListener('load', () => {{{report}}})</script></body>"
    instrumented.write_text(page.read_text("utf-8").replace("</body>", driver), "utf-8")
    root_options = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [CHROMIUM, *_OFFLINE, *root_options, f"--user-data-dir={profile}", "--dump-dom"]
        process = subprocess.run(
            [*command, instrumented.as_uri()],
            check=True,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
    instrumented.unlink()
    return json.loads(html.unescape(re.search("<pre>([^<]*)</pre></body>", process.stdout)[1]))
