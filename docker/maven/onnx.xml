<!-- ONNX Runtime, with which a test scores an exported model from Java: `make jars`. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>streambnc</groupId>
  <artifactId>onnx</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>com.microsoft.onnxruntime</groupId>
      <artifactId>onnxruntime</artifactId>
      <version>1.22.0</version>
    </dependency>
  </dependencies>
</project>
