import { pathWithout } from "./world.ts";

/** The variables of a caller on a Linux machine where nothing can confine a shell. */
export const withoutSandbox = () => ({ PATH: pathWithout("bwrap"), DEPUTY_LANDLOCK_ABI: "0" });
