/** Folders in the home folder that are not hidden, and yet hold applications' data. */
export const APPLICATION_DATA = ["Library", "snap", "AppData"];

const inFolder = (folder: string, names: string): string[] => names.split(" ").map((name) => folder + name);

/** All other hidden files and application data in the home folder are closed, apart from the package caches. */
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
  ...inFolder(".", "agents/skills claude/skills"),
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

/** Variables that name a toolchain, or a file that one reads. What they name is open too. */
export const TOOL_VARIABLE =
  /^((LD_LIBRARY_|LIBRARY_|PYTHON|NODE_|CLASS|C|PKG_CONFIG_|CMAKE_PREFIX_|GEM_)?PATH|(JAVA|ANDROID|MAVEN|GEM|CUDA|VOLTA)_HOME|GOROOT|(PYENV|RBENV|DOTNET|VCPKG|ANDROID_SDK)_ROOT|(NVM|FNM|SDKMAN|ASDF_DATA|MISE_DATA)_DIR|BASH_ENV|GIT_CONFIG_GLOBAL|(PIP|UV)_CONFIG_FILE|npm_config_(userconfig|prefix|cafile)|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE)$/i;

/** Private data that lies among the caches. */
export const PRIVATE_CACHES = [".cache/", "Library/Caches/"].flatMap((folder) =>
  inFolder(
    folder,
    "mozilla Firefox thunderbird chromium google-chrome Google BraveSoftware com.apple.Safari claude-cli-nodejs",
  ),
);

/** Logins, relative to the home folder. They are named to the worker, and hidden also where a link or an open folder has them. */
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

/** Variables that name a folder which tools write in, each with the parts of it that are such caches. */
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

/** Tools that fail on a read-only cache. Where theirs cannot be layered, these give each an empty one. */
export const CACHE_VARIABLES = ["GOCACHE", "UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache", "CCACHE_DIR"];

/** What runs the next time that the user opens a shell or calls git. It matters to a writer that works in the home folder. */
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

/** Sockets through which a process could have something done outside the sandbox, and which /proc/net/unix may not list. */
export const CONTROL_SOCKETS = [
  "/run/docker.sock",
  "/run/containerd/containerd.sock",
  "/run/podman/podman.sock",
  "/run/dbus/system_bus_socket",
];

/** Name lookup, logging and databases, which the open network reaches anyway. */
export const HARMLESS_SOCKET =
  /nscd|systemd\/(resolve|journal|userdb)|\/sss\/|avahi|nvidia|\.s\.PGSQL|mysql|mariadb|redis|valkey|mongo|memcached|nix\/daemon/;
