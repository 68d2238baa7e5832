from pathlib import Path

from tests.support.page_data import write_record, write_sound

write_record("plant.csv")
write_sound("speech.wav")
write_sound("recording.wav")
Path("bin/sensor").write_text("#!/bin/sh\ncat plant.csv\n")
Path("bin/sensor").chmod(0o755)
