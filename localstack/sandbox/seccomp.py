"""seccomp.py [PROGRAM ARGUMENT...]: a filter under which the system calls that Lambda may refuse fail with EPERM.

Runs the program under it or, if none is given, prints it.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

SYSTEM_CALLS = {
    "x86_64": {"prctl": 157, "setpgid": 109, "setsid": 112},
    "aarch64": {"prctl": 167, "setpgid": 154, "setsid": 157},
}

# From linux/bpf_common.h and linux/seccomp.h.
LOAD_WORD = 0x20
JUMP_IF_EQUAL = 0x15
RETURN = 0x06
CALL_NUMBER_OFFSET = 0
ALLOW = 0x7FFF0000
FAIL_WITH = 0x00050000
INSTRUCTION_BYTES = 8
FILTER_MODE = 2
# From linux/prctl.h.
SET_SECCOMP = 22
SET_NO_NEW_PRIVILEGES = 38


def instruction(operation: int, operand: int, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, 0, skip_if_false, operand)


def refusing(numbers: list[int]) -> bytes:
    program = instruction(LOAD_WORD, CALL_NUMBER_OFFSET)
    for number in numbers:
        program += instruction(JUMP_IF_EQUAL, number, skip_if_false=1)
        program += instruction(RETURN, FAIL_WITH | errno.EPERM)
    return program + instruction(RETURN, ALLOW)


def install(program: bytes) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    instructions = ctypes.create_string_buffer(program)
    header = ctypes.create_string_buffer(
        struct.pack("HP", len(program) // INSTRUCTION_BYTES, ctypes.addressof(instructions))
    )
    for call in [(SET_NO_NEW_PRIVILEGES, 1, 0), (SET_SECCOMP, FILTER_MODE, ctypes.addressof(header))]:
        if libc.prctl(*call, 0, 0) != 0:
            sys.exit(f"error: cannot install a seccomp filter: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    calls = SYSTEM_CALLS.get(platform.machine())
    if calls is None:
        sys.exit(f"error: the system calls of {platform.machine()} are not known")
    bpf = refusing(list(calls.values()))
    if command := sys.argv[1:]:
        install(bpf)
        os.execv(command[0], command)
    sys.stdout.buffer.write(bpf)
