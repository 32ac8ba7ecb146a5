import static org.junit.jupiter.api.Assertions.assertEquals;

import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class GreeterTest {
  // Java ignores TMPDIR, so this folder is in /tmp.
  @Test
  void greetsThroughATempFile(@TempDir Path folder) throws Exception {
    Path file = Files.writeString(folder.resolve("greeting"), Greeter.greet("Ada"));
    assertEquals("Hello, Ada", Files.readString(file));
  }
}
