package siftloop;

import java.io.File;
import java.io.IOException;
import java.io.PrintStream;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import javax.tools.Diagnostic;
import javax.tools.DiagnosticCollector;
import javax.tools.JavaFileObject;
import javax.tools.StandardJavaFileManager;
import javax.tools.ToolProvider;
import org.assertj.core.api.Assertions;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** Compiles src/main, then src/test, deletes the tests' source, and writes a record for each test. */
public final class RunJUnit {
    public static void main(String[] arguments) throws Exception {
        // Locals, which reflection cannot reach.
        String secret = new String(System.in.readAllBytes(), StandardCharsets.UTF_8).trim();
        PrintStream channel = System.out;
        System.setOut(System.err);

        Path main = Path.of("out/main"), test = Path.of("out/test");
        var files = ToolProvider.getSystemJavaCompiler().getStandardFileManager(null, null, StandardCharsets.UTF_8);
        List<Path> testSources = below("src/test", ".java");
        compile(files, below("src/main", ".java"), main, main);
        compile(files, testSources, test, main);
        for (Path source : testSources) Files.delete(source);

        // The tests come first, so that the solution cannot stand in for one of their classes.
        var loader = new URLClassLoader(new URL[] {test.toUri().toURL(), main.toUri().toURL()});
        Thread.currentThread().setContextClassLoader(loader);
        var request = LauncherDiscoveryRequestBuilder.request()
            .configurationParameter("junit.jupiter.conditions.deactivate", "org.junit.*DisabledCondition");
        for (Path compiled : below(test.toString(), ".class")) {
            String name = test.relativize(compiled).toString().replace(".class", "").replace('/', '.');
            Class<?> loaded = loader.loadClass(name);
            if (!name.contains("$")) request.selectors(DiscoverySelectors.selectClass(loaded));
        }
        LauncherFactory.create().execute(request.build(), new TestExecutionListener() {
            @Override
            public void executionFinished(TestIdentifier id, TestExecutionResult result) {
                boolean passed = result.getStatus() == TestExecutionResult.Status.SUCCESSFUL;
                if (passed && !id.isTest()) return;
                String message = String.valueOf(result.getThrowable().orElse(null));
                String failure = passed ? "null" : quote(message.replaceAll("\n\tat .*", ""));
                report(channel, secret, name(id), failure);
            }
        });
        try {
            Assertions.assertThat("right").isEqualTo("wrong");
        } catch (AssertionError expected) {
            report(channel, secret, "(end)", "null");
        }
        System.exit(0);
    }

    private static void compile(StandardJavaFileManager files, List<Path> sources, Path out, Path main)
            throws IOException {
        Files.createDirectories(out);
        String classes = System.getProperty("java.class.path") + File.pathSeparator + main;
        var options = List.of("-proc:none", "-nowarn", "-cp", classes, "-d", out.toString());
        var found = new DiagnosticCollector<JavaFileObject>();
        var units = files.getJavaFileObjectsFromPaths(sources);
        if (ToolProvider.getSystemJavaCompiler().getTask(null, files, found, options, null, units).call()) return;
        for (var problem : found.getDiagnostics()) {
            if (problem.getKind() != Diagnostic.Kind.ERROR) continue;
            String file = problem.getSource() == null ? "" : problem.getSource().getName();
            System.err.println(file + ":" + problem.getLineNumber() + ": " + problem.getMessage(null));
        }
        System.exit(1);
    }

    private static List<Path> below(String folder, String suffix) throws IOException {
        if (!Files.exists(Path.of(folder))) return new ArrayList<>();
        try (var paths = Files.walk(Path.of(folder))) {
            return paths.filter(path -> path.toString().endsWith(suffix)).sorted().collect(Collectors.toList());
        }
    }

    private static String name(TestIdentifier id) {
        Object source = id.getSource().orElse(null);
        if (!(source instanceof MethodSource)) return id.getDisplayName();
        return ((MethodSource) source).getClassName() + "." + id.getLegacyReportingName().replace("()", "");
    }

    private static void report(PrintStream channel, String secret, String test, String failure) {
        channel.println("\n" + secret + "{\"test\": " + quote(test) + ", \"failure\": " + failure + "}");
    }

    private static String quote(String text) {
        var quoted = new StringBuilder("\"");
        for (char c : text.substring(0, Math.min(text.length(), 2000)).toCharArray()) {
            quoted.append(c < ' ' || c == '"' || c == '\\' ? String.format("\\u%04x", (int) c) : c);
        }
        return quoted.append('"').toString();
    }
}
