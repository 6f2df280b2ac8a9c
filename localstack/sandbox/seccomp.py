"""Prints a seccomp filter under which the system calls that Lambda may refuse fail with EPERM."""

import errno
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


def instruction(operation: int, operand: int, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, 0, skip_if_false, operand)


def refusing(numbers: list[int]) -> bytes:
    program = instruction(LOAD_WORD, CALL_NUMBER_OFFSET)
    for number in numbers:
        program += instruction(JUMP_IF_EQUAL, number, skip_if_false=1)
        program += instruction(RETURN, FAIL_WITH | errno.EPERM)
    return program + instruction(RETURN, ALLOW)


if __name__ == "__main__":
    calls = SYSTEM_CALLS.get(platform.machine())
    if calls is None:
        sys.exit(f"error: the system calls of {platform.machine()} are not known")
    sys.stdout.buffer.write(refusing(list(calls.values())))
