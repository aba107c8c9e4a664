"""Java: one JVM compiles and runs JUnit 5, with the classes of both loaded from an archive made once."""

from pathlib import Path, PurePosixPath

from siftloop.core.sandbox import Exit, Files
from siftloop.tasks.polyglot.exercise import Exercise, as_files
from siftloop.tasks.polyglot.languages.base import KIT, KitBuilder, Language, SuiteRun, ask_host, runner

_DEBIAN_JARS = " ".join(
    f"/usr/share/java/{name}.jar"
    for name in (
        *("junit-jupiter-api", "junit-jupiter-engine", "junit-jupiter-params", "opentest4j", "assertj-core"),
        *("junit-platform-commons", "junit-platform-engine", "junit-platform-launcher", "apiguardian-api"),
    )
)
_ARTIFACTS = (
    "org.junit.jupiter:junit-jupiter:5.10.0",
    "org.junit.platform:junit-platform-launcher:1.10.0",
    "org.assertj:assertj-core:3.25.1",
    "io.reactivex.rxjava2:rxjava:2.2.12",
    "org.json:json:20190722",
)
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
_POM = (
    "<project><modelVersion>4.0.0</modelVersion><groupId>kit</groupId><artifactId>kit</artifactId>"
    "<version>1</version><dependencies>"
    + "".join(_DEPENDENCY.format(*artifact.split(":")) for artifact in _ARTIFACTS)
    + "</dependencies></project>"
)
_GET_JARS = f"""mkdir -p lib
if ls {_DEBIAN_JARS} >/dev/null 2>&1; then cp -L {_DEBIAN_JARS} lib
elif command -v mvn >/dev/null; then mvn -q -B dependency:copy-dependencies -DoutputDirectory=lib
else echo "JUnit is missing. Install Maven, or on Debian: apt install junit5 libassertj-core-java"; exit 1
fi
"""
_JAVA = (
    "java -ea -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Xmx512m -Dfile.encoding=UTF-8 "
    '-XX:+IgnoreUnrecognizedVMOptions -cp "$(printf %s: "$KIT"/lib/*.jar)$KIT/runner.jar"'
)
_BUILD_KIT = f"""
javac -cp 'lib/*' -d classes RunJUnit.java; jar cf runner.jar -C classes .
(cd warm; echo warm | {_JAVA} -XX:ArchiveClassesAtExit="$KIT/classes.jsa" siftloop.RunJUnit)
rm -r warm classes pom.xml RunJUnit.java
"""
_WARM_SOLUTION = """import java.util.*; import java.util.stream.*;
class Warm {
    enum Kind { A }
    static <T> List<String> show(List<T> all) {
        switch (Kind.A) { default: for (var one : all) try { one.hashCode(); } catch (Error e) {} }
        return all.stream().map(one -> "" + one).sorted(String::compareTo).collect(Collectors.toList());
    }
}"""
_WARM_TEST = """import static org.assertj.core.api.Assertions.*; import org.junit.jupiter.api.*;
class WarmTest {
    @BeforeEach void start() {}
    @Test void lists() { assertThat(Warm.show(java.util.List.of(1))).containsExactly("1"); }
    @Test void values() { assertThat(true).isTrue(); assertThat(1).isEqualTo(1); assertThat("").isEmpty(); }
    @Test void errors() {
        assertThatExceptionOfType(Exception.class).isThrownBy(() -> Warm.show(null)).withMessage("");
    }
}"""


class Java(Language):
    probe = f"javac -version; jar --version; cksum {_DEBIAN_JARS} 2>/dev/null || true"
    install = "a JDK, 17 or later (Debian: apt install default-jdk-headless junit5 libassertj-core-java)"
    test_patterns = ("src/test/*",)
    runners = ("RunJUnit.java",)
    env = {"CLASSPATH": f".:{KIT}/lib/*"}

    def host_folders(self) -> list[Path]:
        return ask_host("sh", "-c", "java -XshowSettings:properties 2>&1 | sed -n 's/^ *java.home = //p'")

    async def build_kit(self, builder: KitBuilder) -> None:
        texts = {
            "pom.xml": _POM,
            "RunJUnit.java": runner("RunJUnit.java"),
            "warm/src/main/java/Warm.java": _WARM_SOLUTION,
            "warm/src/test/java/WarmTest.java": _WARM_TEST,
        }
        await builder.write(as_files(texts))
        await builder.download(_GET_JARS)
        await builder.run(_BUILD_KIT)

    def reference(self, exercise: Exercise) -> Files:
        """An example's further classes become files beside the stubs."""
        solution = super().reference(exercise)
        shipped = {PurePosixPath(name).name for name in exercise.support | exercise.stubs}
        return solution | {
            f"src/main/java/{PurePosixPath(name).name}": file
            for name, file in exercise.examples.items()
            if PurePosixPath(name).name not in shipped and file not in solution.values()
        }

    async def test(self, run: SuiteRun) -> Exit:
        await run.add_tests(lambda name, text: None)
        script = f'exec {_JAVA} -XX:SharedArchiveFile="$KIT/classes.jsa" siftloop.RunJUnit'
        return await run.shell(script, stdin=run.secret)
