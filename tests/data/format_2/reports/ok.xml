<?xml version='1.0' encoding='utf-8'?>
<testsuites name="rpx-xr check" tests="3" failures="0" errors="0">
  <testsuite name="rpx-xr check" tests="3" failures="0" errors="0" skipped="0">
    <testcase classname="T1" name="model-01" />
    <testcase classname="T1" name="model-02" />
    <testcase classname="T1" name="model-03" />
  </testsuite>
</testsuites>
