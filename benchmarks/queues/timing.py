import json
import time


def print_timing(call, count):
    """Calls it with each number up to `count`. The first tenth only warms up."""
    for number in range(warm_up := count // 10):
        call(number)
    time.sleep(1)  # For what the first calls started on other threads, such as imports.
    began, cpu = time.perf_counter(), time.process_time()
    for number in range(warm_up, count):
        call(number)
    print(json.dumps([count - warm_up, time.perf_counter() - began, time.process_time() - cpu]))
