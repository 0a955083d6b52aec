import json
import re
import subprocess
import sys


def test_demo_prints_events_and_summary():
    stdout = subprocess.check_output([sys.executable, "-m", "stream_occ", "demo"], text=True)
    events = [json.loads(line) for line in stdout.splitlines() if line.startswith("{")]
    assert [event["type"] for event in events] == ["outlier"] * 3
    recall_line, false_alarm_line, speed_line = stdout.splitlines()[-3:]
    assert float(re.search(r"caught: .*\(([\d.]+)%", recall_line)[1]) > 95
    assert float(re.search(r"rate: ([\d.]+)%", false_alarm_line)[1]) < 1
    assert re.match(r"Speed: [\d,]+ rows a second", speed_line)
