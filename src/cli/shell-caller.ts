import { connect, type Deputy } from "../client/index.ts";

/** The commands of one shell or script are one caller, so a loop of them cannot crowd out another terminal. */
export function connectAsShell(): Deputy {
  return connect({ caller: `shell ${process.ppid}` });
}
