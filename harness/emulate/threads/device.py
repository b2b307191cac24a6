"""The GPU as host code sees it. The runtime, the driver and torch all speak to this one."""

from harness.emulate.threads.streams import Timeline


class Device:
    def __init__(self) -> None:
        self.timeline = Timeline()


DEVICE = Device()
