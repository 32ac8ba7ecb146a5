/** From linux/audit.h and each architecture's unistd.h. */
const ARCHITECTURES: Record<string, { audit: number; socket: number }> = {
  x64: { audit: 0xc000003e, socket: 41 },
  arm64: { audit: 0xc00000b7, socket: 198 },
};
const IO_URING_SETUP = 425;
const X32_CALLS = 0x40000000;
const [AF_UNIX, AF_NETLINK] = [1, 16];
const [LOAD, IF_EQUAL, IF_AT_LEAST, RETURN] = [0x20, 0x15, 0x35, 0x06];
const OFFSETS = { call: 0, architecture: 4, family: 16 };
const ALLOW = 0x7fff0000;
const failWith = (errno: number): number => 0x50000 + errno;
const [NO_SUCH_CALL, NO_SUCH_FAMILY, NO_NETWORK] = [failWith(38), failWith(97), failWith(101)];

/** An operation, its operand, and how many instructions to skip if a test holds and if it does not. */
type Instruction = [code: number, operand: number, ifTrue?: number, ifFalse?: number];

/** A seccomp program that refuses to make Unix sockets, network sockets, or both. Socket pairs still work. */
export function socketFilter(closes: { unix: boolean; network: boolean }): Buffer {
  const { audit, socket } = ARCHITECTURES[process.arch] ?? {};
  if (!audit || !socket) throw new Error(`There is no socket filter for ${process.arch}.`);
  const returnIf = (test: number, operand: number, result: number): Instruction[] => [
    [test, operand, 0, 1],
    [RETURN, result],
  ];
  const returnUnless = (operand: number, result: number): Instruction[] => [
    [IF_EQUAL, operand, 1, 0],
    [RETURN, result],
  ];
  const program: Instruction[] = [
    // The calls of 32-bit programs have other numbers, and io_uring makes sockets without a call.
    [LOAD, OFFSETS.architecture],
    ...returnUnless(audit, NO_SUCH_CALL),
    [LOAD, OFFSETS.call],
    ...returnIf(IF_AT_LEAST, X32_CALLS, NO_SUCH_CALL),
    ...returnIf(IF_EQUAL, IO_URING_SETUP, NO_SUCH_CALL),
    ...returnUnless(socket, ALLOW),
    [LOAD, OFFSETS.family],
    ...returnIf(IF_EQUAL, AF_UNIX, closes.unix ? NO_SUCH_FAMILY : ALLOW),
    ...returnIf(IF_EQUAL, AF_NETLINK, ALLOW),
    [RETURN, closes.network ? NO_NETWORK : ALLOW],
  ];
  const words = program.flatMap(([code, operand, ifTrue = 0, ifFalse = 0]) => [
    code | (ifTrue << 16) | (ifFalse << 24),
    operand,
  ]);
  return Buffer.from(Uint32Array.from(words).buffer);
}
