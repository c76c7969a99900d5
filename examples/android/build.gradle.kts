// An app that runs a model. With Android's SDK and NDK, and `tilewright` on PATH:
//   python examples/model/make_net.py
//   gradle -p examples/android -Pmodel="$PWD/net.onnx" installDebug
plugins { id("com.android.application") version "8.7.3" }

val cmakeDir = providers.exec { commandLine("tilewright", "cmake-dir") }.standardOutput.asText.get().trim()
val model = providers.gradleProperty("model").get()

android {
    namespace = "com.example.classifier"
    compileSdk = 35
    defaultConfig {
        minSdk = 21
        targetSdk = 35
        ndk { abiFilters += listOf("arm64-v8a", "x86_64") }
        externalNativeBuild { cmake { arguments += listOf("-DTilewright_DIR=$cmakeDir", "-DMODEL=$model") } }
    }
    externalNativeBuild { cmake { path = file("CMakeLists.txt") } }
}
