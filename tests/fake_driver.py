"""A fake of NVIDIA's driver library."""

from types import SimpleNamespace

from gpubound.backends import driver

V100 = SimpleNamespace(name="V100", capability=70, ratio=2)
T4 = SimpleNamespace(name="T4", capability=75, ratio=32)
H100 = SimpleNamespace(name="H100", capability=90, ratio=2)
RTX_5090 = SimpleNamespace(name="RTX 5090", capability=120, ratio=64)


def fake_driver(monkeypatch, version=12080, status=0, gpus=()):
    def write_value(pointer, value):
        pointer.contents.value = value
        return 0

    def get_attribute(pointer, attribute, device):
        gpu = gpus[device.value]
        major, minor = divmod(gpu.capability, 10)
        return write_value(pointer, {75: major, 76: minor, 87: gpu.ratio}[attribute])

    def get_name(buffer, size, device):
        buffer.value = gpus[device.value].name.encode()

    library = SimpleNamespace(
        cuDriverGetVersion=lambda pointer: write_value(pointer, version),
        cuInit=lambda flags: status,
        cuDeviceGetCount=lambda pointer: write_value(pointer, len(gpus)),
        cuDeviceGet=write_value,
        cuDeviceGetName=get_name,
        cuDeviceGetAttribute=get_attribute,
    )
    monkeypatch.setattr(driver, "load_driver_library", lambda: library if version else None)
