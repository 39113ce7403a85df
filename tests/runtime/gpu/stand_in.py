"""A strict stand-in for libcuda and libamdhip64, which the makers' real Python bindings then call.

It has two devices. Work waits in its stream until somebody synchronises, and kernels run in the emulator.
It records each breach of the documented rules in `breaches`. It must be installed before the bindings are used.
"""

import ctypes
import os
import re
import subprocess
import threading
import traceback
from collections import defaultdict
from pathlib import Path

from spritz.hardware import Gpu
from spritz.runtime.gpu import program
from spritz.runtime.gpu.device import Parameters
from spritz.runtime.gpu.emulator import Emulator

INVALID_VALUE, OUT_OF_MEMORY, NOT_READY = 1, 2, 600
MULTIPROCESSORS = 4
GPUS = {"cuda": Gpu("sm_90", "cuda", MULTIPROCESSORS, 32, 227 << 10), "rocm": Gpu("gfx90a", "rocm", 4, 64, 64 << 10)}

# From the makers' references: each function, its arguments in order, and the method that stands for it.
# In the arguments, i is 32 bits wide and p is 64.
FUNCTIONS = {
    ("cuInit", "hipInit"): ("i", "initialise"),
    ("cuGetProcAddress_v2", "cuGetProcAddress"): ("ppipp", "proc_address"),
    ("cuDeviceGet",): ("pi", "device_get"),
    ("cuDeviceGetAttribute",): ("pii", "attribute"),
    ("hipGetDevicePropertiesR0600",): ("pi", "properties"),
    ("cuDevicePrimaryCtxRetain",): ("pi", "retain"),
    ("cuCtxPushCurrent",): ("p", "push"),
    ("cuCtxPopCurrent",): ("p", "pop"),
    ("hipGetDevice",): ("p", "get_device"),
    ("hipSetDevice",): ("i", "set_device"),
    ("cuModuleLoadData", "hipModuleLoadData"): ("pp", "load"),
    ("cuModuleUnload", "hipModuleUnload", "cuMemFree", "hipFree", "cuMemFreeHost", "hipHostFree"): ("p", "release"),
    ("cuModuleGetFunction", "hipModuleGetFunction"): ("ppp", "function"),
    ("cuFuncSetAttribute",): ("pii", "raise_shared_limit"),
    ("cuOccupancyMaxActiveBlocksPerMultiprocessor",): ("ppip", "occupancy"),
    ("hipModuleOccupancyMaxActiveBlocksPerMultiprocessor",): ("ppip", "occupancy"),
    ("cuCtxGetLimit", "hipDeviceGetLimit"): ("pi", "get_limit"),
    ("cuCtxSetLimit", "hipDeviceSetLimit"): ("ip", "set_limit"),
    ("cuMemAlloc", "hipMalloc"): ("pp", "allocate"),
    ("cuMemHostAlloc", "hipHostMalloc"): ("ppi", "allocate_mapped"),
    ("cuMemHostGetDevicePointer", "hipHostGetDevicePointer"): ("ppi", "mapped_address"),
    ("cuMemcpyHtoDAsync", "hipMemcpyHtoDAsync"): ("pppp", "to_device"),
    ("cuMemcpyDtoHAsync", "hipMemcpyDtoHAsync"): ("pppp", "to_host"),
    ("cuMemcpyDtoDAsync", "hipMemcpyDtoDAsync"): ("pppp", "copy"),
    ("cuLaunchKernel", "hipModuleLaunchKernel"): ("piiiiiiippp", "launch"),
    ("cuLaunchCooperativeKernel", "hipModuleLaunchCooperativeKernel"): ("piiiiiiipp", "launch_cooperatively"),
    ("cuStreamQuery", "hipStreamQuery"): ("p", "query"),
    ("cuStreamSynchronize", "hipStreamSynchronize"): ("p", "synchronize"),
}
SIGNATURES = {name: signature for names, signature in FUNCTIONS.items() for name in names}

STUB = """int {name}(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k) {{
  return handler("{name}", (long[]){{a, b, c, d, e, f, g, h, i, j, k}});
}}"""


def give(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


class StandIn:
    def __init__(self, target, folder):
        self.gpu, self.emulator = GPUS[target], Emulator(GPUS[target])
        self.breaches, self.calls, self.launches = [], [], []
        self.failing = {}  # The code that the next call of a function returns.
        self.is_cooperative, self.blocks_per_multiprocessor, self.stack_bytes = True, 1, 1024
        self.initialised = False
        self.threads = defaultdict(lambda: [] if target == "cuda" else [0])  # Each one's stack of devices.
        self.sources, self.owned, self.functions = {}, {}, {}
        self.queues, self.running = defaultdict(list), {}
        self._install(target, Path(folder))

    def _install(self, target, folder):
        name = "libcuda.so.1" if target == "cuda" else "libamdhip64.so"
        source = "\n".join(["int (*handler)(const char*, long*);", *(STUB.format(name=name) for name in SIGNATURES)])
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-x", "c", "-", "-o", folder / name]
        subprocess.run(command, input=source, text=True, check=True)
        self.library = ctypes.CDLL(str(folder / name), os.RTLD_GLOBAL)
        self.handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))(self._dispatch)
        ctypes.c_void_p.in_dll(self.library, "handler").value = ctypes.cast(self.handler, ctypes.c_void_p).value
        build_image = program.build_image

        def remember_source(source, gpu):
            image = build_image(source, gpu)
            self.sources[image.code] = source
            return image

        program.build_image = remember_source

    def _dispatch(self, name, raw):
        name = name.decode()
        kinds, method = SIGNATURES[name]
        try:
            assert self.initialised or method in ("initialise", "proc_address"), "the driver is not initialised"
            self.calls.append(name)
            if name in self.failing:
                return self.failing.pop(name)
            return getattr(self, method)(*(raw[n] % 2 ** (32 if k == "i" else 64) for n, k in enumerate(kinds))) or 0
        except Exception:
            self.breaches.append(f"{name}: {traceback.format_exc()}")
            return INVALID_VALUE

    @property
    def devices(self):
        return self.threads[threading.get_ident()]

    @property
    def device(self):
        assert self.devices, "no context is current"
        return self.devices[-1]

    def initialise(self, flags):
        assert flags == 0
        self.initialised = True

    def proc_address(self, symbol, result, version, flags, status):
        name = ctypes.string_at(symbol).decode()
        give(result, ctypes.cast(self.library[name], ctypes.c_void_p).value if name in SIGNATURES else 0)
        if status:
            give(status, name not in SIGNATURES, ctypes.c_int)

    def device_get(self, result, ordinal):
        give(result, ordinal, ctypes.c_int)
        return 0 if ordinal < 2 else 101

    def attribute(self, result, attribute, device):
        values = {10: 32, 16: MULTIPROCESSORS, 75: 9, 76: 0, 95: self.is_cooperative, 97: self.gpu.shared_bytes}
        give(result, values[attribute], ctypes.c_int)

    def properties(self, result, ordinal):
        from hip import hip

        found = hip.hipDeviceProp_t.fromObj(result)
        found.multiProcessorCount, found.warpSize, found.sharedMemPerBlock = MULTIPROCESSORS, 64, self.gpu.shared_bytes
        found.cooperativeLaunch = self.is_cooperative
        ctypes.memmove(result + 1160, b"gfx90a:sramecc+:xnack-\0", 23)  # The bindings cannot set gcnArchName.
        return 0 if ordinal < 2 else 101

    def retain(self, result, device):
        give(result, 0x1000 + device)

    def push(self, context):
        assert context in (0x1000, 0x1001)
        self.devices.append(context - 0x1000)

    def pop(self, result):
        give(result, 0x1000 + self.devices.pop())

    def get_device(self, result):
        give(result, self.device, ctypes.c_int)

    def set_device(self, ordinal):
        assert ordinal < 2
        self.devices[0] = ordinal

    def _own(self, result, handle, held, nbytes=0):
        self.owned[handle] = (self.device, held, nbytes)
        give(result, handle)

    def load(self, result, image):
        # Images are compared piece by piece, since nothing says how long this one is.
        def matches(code):
            return all(
                ctypes.string_at(image + at, len(code[at : at + 64])) == code[at : at + 64]
                for at in range(0, len(code), 64)
            )

        source = next(source for code, source in self.sources.items() if matches(code))
        module = (self.emulator.load(source.encode()), source)
        self._own(result, id(module), module)

    def release(self, handle):
        for stream in [stream for device, stream in self.queues if device == self.device]:
            self.synchronize(stream)
        assert self.owned.pop(handle)[0] == self.device

    def function(self, result, module, name):
        device, (loaded, source), _ = self.owned[module]
        assert device == self.device
        name = ctypes.string_at(name).decode()
        count = int(re.search(rf"\b{name}\(Addresses<(\d+)>", source)[1])
        limit = 48 << 10 if self.gpu.target == "cuda" else self.gpu.shared_bytes
        function = {"module": module, "entry": self.emulator.function(loaded, name, 0), "count": count, "limit": limit}
        self.functions[id(function)] = function
        give(result, id(function))

    def raise_shared_limit(self, function, attribute, nbytes):
        assert attribute == 8 and nbytes <= self.gpu.shared_bytes
        self.functions[function]["limit"] = nbytes

    def occupancy(self, result, function, threads, shared_bytes):
        fits = shared_bytes <= self.functions[function]["limit"]
        give(result, self.blocks_per_multiprocessor * fits, ctypes.c_int)

    def get_limit(self, result, limit):
        assert limit == 0 and self.devices
        give(result, self.stack_bytes)

    def set_limit(self, limit, nbytes):
        assert limit == 0 and self.devices
        self.stack_bytes = nbytes

    def allocate(self, result, nbytes):
        assert nbytes > 0
        block = self.emulator.allocate(nbytes)
        self._own(result, block.address, block, nbytes)

    def allocate_mapped(self, result, nbytes, flags):
        assert flags & 2, "the memory is not mapped"
        self.allocate(result, nbytes)

    def mapped_address(self, result, address, flags):
        assert address in self.owned and flags == 0
        give(result, address)

    def _is_here(self, address, nbytes=0):
        blocks = ((start, size) for start, (device, _, size) in list(self.owned.items()) if device == self.device)
        return any(size and start <= address and address + nbytes <= start + size for start, size in blocks)

    def _enqueue(self, stream, work):
        self.queues[self.device, stream].append(work)

    def to_device(self, to, source, nbytes, stream):
        assert self._is_here(to, nbytes) and not self._is_here(source)
        staged = ctypes.string_at(source, nbytes)
        self._enqueue(stream, lambda: ctypes.memmove(to, staged, nbytes))

    def to_host(self, to, source, nbytes, stream):
        assert self._is_here(source, nbytes) and not self._is_here(to)
        self._enqueue(stream, lambda: ctypes.memmove(to, source, nbytes))

    def copy(self, to, source, nbytes, stream):
        assert self._is_here(to, nbytes) and self._is_here(source, nbytes)
        self._enqueue(stream, lambda: ctypes.memmove(to, source, nbytes))

    def launch(self, handle, *args, cooperative=False):
        blocks, *shape, shared_bytes, stream, params, extra = args
        function = self.functions[handle]
        assert self.owned[function["module"]][0] == self.device
        assert (
            blocks > 0 and shape == [1, 1, self.gpu.threads, 1, 1] and shared_bytes <= function["limit"] and not extra
        )
        addresses = list((ctypes.c_uint64 * function["count"]).from_address(ctypes.c_uint64.from_address(params).value))
        assert all(map(self._is_here, addresses)), "an address is not in this device's memory"
        self.launches.append({"device": self.device, "stream": stream, "blocks": blocks, "addresses": addresses})
        launch = (function["entry"], blocks, shared_bytes, 0, Parameters(addresses), cooperative)
        self._enqueue(stream, lambda: self.emulator.launch(*launch))

    def launch_cooperatively(self, handle, blocks, *args):
        assert self.is_cooperative and blocks <= self.blocks_per_multiprocessor * MULTIPROCESSORS
        self.launch(handle, blocks, *args, 0, cooperative=True)

    def _drain(self, key):
        try:
            while self.queues[key]:
                self.queues[key].pop(0)()
        except Exception:
            self.breaches.append(traceback.format_exc())

    def query(self, stream):
        key = (self.device, stream)
        if key in self.running and self.running[key].is_alive():
            return NOT_READY
        if not self.queues[key]:
            return 0
        self.running[key] = threading.Thread(target=self._drain, args=[key])
        self.running[key].start()
        return NOT_READY

    def synchronize(self, stream):
        key = (self.device, stream)
        if key in self.running:
            self.running.pop(key).join()
        self._drain(key)
