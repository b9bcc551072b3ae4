"""Where a forked child's objects go."""

import subprocess
import sys

SCRIPT = """
import sys
from nacre._drivers import heap
old = [bytes(200) for _ in range(20_000)]
del old[::20]
if sys.argv[1] == "settled":
    heap.settle()
new = [bytes(200) for _ in range(500)]
print(len({id(each) >> 12 for each in old} & {id(each) >> 12 for each in new}))
"""


def shared_pages(how):
    return int(subprocess.check_output([sys.executable, "-c", SCRIPT, how]))


def test_new_objects_keep_off_the_pages_of_old_ones():
    assert shared_pages("settled") < 10 < 200 < shared_pages("as it is")
