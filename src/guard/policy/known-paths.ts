/** Folders in the home folder that are not hidden, and yet hold applications' data. */
export const APPLICATION_DATA = ["Library", "snap", "AppData"];

const inFolder = (folder: string, names: string): string[] => names.split(" ").map((name) => folder + name);

/** What builds need from the home folder. Other dotfiles and application data are closed, except package caches. */
export const OPEN_IN_HOME = [
  ...inFolder(
    ".",
    "nvm fnm volta nodenv n bun deno yarn pnpm pnpm-store npm-global npm-packages node-gyp corepack proto",
  ),
  ...inFolder(
    ".",
    "pyenv virtualenvs venv venvs conda mamba micromamba miniconda3 miniforge3 pixi rye poetry pdm pipx",
  ),
  ...inFolder(".", "cargo rustup go gvm goenv rbenv rvm rubies gem bundle cpanm plenv luarocks nimble opam zig zvm"),
  ...inFolder(".", "sdkman jenv jdks jabba m2 gradle ivy2 sbt coursier konan lein gitlibs dotnet nuget"),
  ...inFolder(".", "ghcup cabal stack mix hex kiex kerl julia juliaup elan swiftpm cocoapods/repos dart flutter fvm"),
  ...inFolder(
    ".",
    "asdf mise linuxbrew nix-profile nix-defexpr conan conan2 vcpkg cmake bazel bazelisk platformio espressif",
  ),
  ...inFolder(
    ".",
    "composer/cache composer/vendor terraform.d/plugin-cache terraform.d/plugins tfenv foundry/bin svm fonts",
  ),
  ...inFolder(".", "npmrc yarnrc yarnrc.yml bunfig.toml pip condarc mambarc pydistutils.cfg gemrc bazelrc mavenrc R"),
  ...inFolder(".", "tool-versions nvmrc node-version python-version ruby-version editorconfig ripgreprc lfsconfig"),
  ...inFolder(".", "agents/skills claude/skills codex/packages"),
  ...inFolder(
    ".config/",
    "git pip uv pdm pypoetry/config.toml mise go pnpm yarn nvm ccache sccache ruff nix NuGet fontconfig",
  ),
  ...inFolder(".local/", "bin lib include opt pipx state/mise state/nix state/fnm_multishells state/pnpm"),
  ...inFolder(
    ".local/share/",
    "pnpm fnm nvm mise rtx uv/python uv/tools pipx pdm pypoetry hatch virtualenv virtualenvs mamba",
  ),
  ...inFolder(".local/share/", "gem coursier NuGet jupyter/kernels fonts"),
  ...inFolder("Library/", "pnpm Python Java Developer Android Fonts Frameworks"),
  ...inFolder("Library/Application Support/", "fnm pip pypoetry uv go virtualenv Coursier"),
];

/** Variables that name a toolchain or its config. The paths in them are opened to the worker. */
export const TOOL_VARIABLE =
  /^((LD_LIBRARY_|LIBRARY_|PYTHON|NODE_|CLASS|C|PKG_CONFIG_|CMAKE_PREFIX_|GEM_)?PATH|(JAVA|ANDROID|MAVEN|GEM|CUDA|VOLTA)_HOME|GOROOT|(PYENV|RBENV|DOTNET|VCPKG|ANDROID_SDK)_ROOT|(NVM|FNM|SDKMAN|ASDF_DATA|MISE_DATA)_DIR|BASH_ENV|GIT_CONFIG_GLOBAL|(PIP|UV)_CONFIG_FILE|npm_config_(userconfig|prefix|cafile)|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE)$/i;

/** Private data that lies among the caches. */
export const PRIVATE_CACHES = [".cache/", "Library/Caches/"].flatMap((folder) =>
  inFolder(
    folder,
    "mozilla Firefox thunderbird chromium google-chrome Google BraveSoftware com.apple.Safari claude-cli-nodejs",
  ),
);

/** Credential files, relative to the home folder. They stay hidden even behind a link or inside an open folder. */
export const CREDENTIALS = [
  ...[
    ".pi/agent",
    ".claude/.credentials.json",
    ".claude.json",
    ".codex/auth.json",
    ".local/share/opencode/auth.json",
    ".config/picopi/auth.json",
  ],
  ...[".ssh", ".gnupg", ".password-store", ".local/share/keyrings", "Library/Keychains", ".config/op", ".vault-token"],
  ...[
    ".aws",
    ".azure",
    ".config/gcloud",
    ".oci",
    ".kube",
    ".config/doctl",
    ".fly",
    ".terraform.d/credentials.tfrc.json",
    ".config/rclone",
  ],
  ...[
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh",
    ".config/glab-cli",
    ".config/hub",
    ".config/github-copilot",
    ".netrc",
  ],
  ...[
    ".docker/config.json",
    ".pypirc",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".local/share/gem/credentials",
    ".m2/settings-security.xml",
    ".hex/hex.config",
    ".pgpass",
    ".my.cnf",
  ],
  ...inFolder(".", "rye/credentials stack/upload luarocks/upload_config.lua platformio/appstate.json mamba/auth"),
  ...[".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".bash_history", ".zsh_history"],
];

export const CREDENTIAL_FILE_VARIABLES = [
  "GOOGLE_APPLICATION_CREDENTIALS",
  "AWS_SHARED_CREDENTIALS_FILE",
  "AWS_WEB_IDENTITY_TOKEN_FILE",
  "ANTHROPIC_IDENTITY_TOKEN_FILE",
  "KUBECONFIG",
  "GH_CONFIG_DIR",
  "NETRC",
];

/** Variables that move a program's folder, each with the files in it that can hold logins. */
export const CREDENTIALS_IN_FOLDERS = {
  CODEX_HOME: ["auth.json", "config.toml", ".credentials.json"],
  CLAUDE_CONFIG_DIR: [".credentials.json", ".claude.json", "settings.json"],
};

/** All else in Pi's agent folder is hidden: it holds logins, keys in models.json, and past conversations. */
export const AGENT_DIR_READABLE = ["bin", "skills", "npm", "git"];

/** Package caches and toolchain downloads, relative to the home folder. A writer in place writes the real ones. */
export const PACKAGE_CACHES = [
  ...[".cache", "Library/Caches", ".npm", ".yarn/berry", ".bun/install/cache", ".volta/tools"],
  ...["store", ".tools"].flatMap((name) => [`.local/share/pnpm/${name}`, `Library/pnpm/${name}`]),
  ...[".cargo/registry", ".cargo/git", ".rustup", "go/pkg", ".local/share/uv/python", ".local/share/mise/installs"],
  ...[".m2/repository", ".m2/wrapper", ".gradle/caches", ".gradle/wrapper", ".gradle/jdks"],
  ...[".nuget/packages", ".pub-cache", ".hex/packages", ".ccache"],
];

/** Variables that name a folder that tools write in, each with its subfolders that are package caches. */
export const TOOL_FOLDERS: Record<string, string[]> = {
  ...Object.fromEntries(
    [
      ...["XDG_CACHE_HOME", "npm_config_cache", "NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER", "COREPACK_HOME"],
      ...["RUSTUP_HOME", "CARGO_TARGET_DIR", "GOCACHE", "GOMODCACHE", "CCACHE_DIR", "SCCACHE_DIR"],
      ...["PIP_CACHE_DIR", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "PLAYWRIGHT_BROWSERS_PATH", "HF_HUB_CACHE"],
      ...["VIRTUAL_ENV", "CONDA_PREFIX"],
    ].map((name) => [name, [""]]),
  ),
  CARGO_HOME: ["registry", "git"],
  GOPATH: ["pkg"],
  GRADLE_USER_HOME: ["caches", "wrapper", "jdks"],
  PNPM_HOME: ["store", ".tools"],
  ...Object.fromEntries(["XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"].map((name) => [name, []])),
};

/** These tools fail on a read-only cache. Where no overlay is possible, each variable points to an empty folder. */
export const CACHE_VARIABLES = ["GOCACHE", "UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache", "CCACHE_DIR"];

/** Config that the user's next shell or git command executes. A writer in the home folder must not change it. */
export const HOME_CONFIG = [
  ".bashrc",
  ".bash_profile",
  ".profile",
  ".zshrc",
  ".zshenv",
  ".zprofile",
  ".config/fish",
  ".gitconfig",
  ".config/git",
  ".config/systemd",
];

/** Sockets that can run commands outside the sandbox, and that /proc/net/unix may not list. */
export const CONTROL_SOCKETS = [
  "/run/docker.sock",
  "/run/containerd/containerd.sock",
  "/run/podman/podman.sock",
  "/run/dbus/system_bus_socket",
];

/** Sockets that stay open: name lookup, logging, and databases that the network reaches anyway. */
export const HARMLESS_SOCKET =
  /nscd|systemd\/(resolve|journal|userdb)|\/sss\/|avahi|nvidia|\.s\.PGSQL|mysql|mariadb|redis|valkey|mongo|memcached|nix\/daemon/;
