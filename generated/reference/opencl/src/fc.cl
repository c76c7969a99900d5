__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void small__1__pack(__global float* restrict b_, __global float* restrict packed_) {
  int v_0_ = ((int)get_local_id(0) & 63);
  int v_1_ = ((((int)get_group_id(0) * 64) + v_0_) & 2147483647);
  int v_2_ = (v_1_ % 4);
  int v_3_ = (v_1_ / 4);
  int v_4_ = (v_3_ * 4);
  int v_5_ = (v_2_ * 4);
  if (v_3_ < 8) {
    int v_6_ = min((int)v_5_, (int)12);
    int v_7_ = ((v_4_ * 16) + v_6_);
    float4 v_9_ = ((__global float4*)b_)[(v_7_ >> 2)];
    float4 v_10_ = ((__global float4*)b_)[((v_7_ >> 2) + 4)];
    float4 v_11_ = ((__global float4*)b_)[((v_7_ >> 2) + 8)];
    float4 v_12_ = ((__global float4*)b_)[((v_7_ >> 2) + 12)];
    float v_13_ = (v_9_).s0;
    float v_14_ = (v_10_).s0;
    float v_15_ = (v_11_).s0;
    float v_16_ = (v_12_).s0;
    float v_17_ = (v_9_).s1;
    float v_18_ = (v_10_).s1;
    float v_19_ = (v_11_).s1;
    float v_20_ = (v_12_).s1;
    float v_21_ = (v_9_).s2;
    float v_22_ = (v_10_).s2;
    float v_23_ = (v_11_).s2;
    float v_24_ = (v_12_).s2;
    float v_25_ = (v_9_).s3;
    float v_26_ = (v_10_).s3;
    float v_27_ = (v_11_).s3;
    float v_28_ = (v_12_).s3;
    int v_29_ = (((v_5_ / 4) * 128) + ((v_4_ / 4) * 16));
    float4 v_30_ = (float4)(v_13_, v_17_, v_21_, v_25_);
    ((__global float4*)packed_)[(v_29_ >> 2)] = v_30_;
    float4 v_32_ = (float4)(v_14_, v_18_, v_22_, v_26_);
    ((__global float4*)packed_)[((v_29_ >> 2) + 1)] = v_32_;
    float4 v_33_ = (float4)(v_15_, v_19_, v_23_, v_27_);
    ((__global float4*)packed_)[((v_29_ >> 2) + 2)] = v_33_;
    float4 v_34_ = (float4)(v_16_, v_20_, v_24_, v_28_);
    ((__global float4*)packed_)[((v_29_ >> 2) + 3)] = v_34_;
  }
}

__attribute__((reqd_work_group_size(16, 1, 1)))
__kernel void small__1__run(__global float* restrict a_, __global float* restrict packed_, __global float* restrict output_, int begin0, int begin1, int end0, int end1, int size0) {
  int v_0_ = ((int)get_group_id(0) & 2147483647);
  int v_1_ = ((v_0_ + (begin0 / 16)) * 16);
  int v_2_ = ((int)get_local_id(0) & 15);
  int v_3_ = (v_2_ % 4);
  int v_4_ = (v_2_ / 4);
  int v_5_ = (v_4_ % 4);
  int v_6_ = (v_4_ / 4);
  int v_7_ = (v_1_ + (v_5_ * 4));
  int v_8_ = (v_3_ * 4);
  float4 sum_9__ptr[1];
  float4 sum_10__ptr[1];
  float4 sum_11__ptr[1];
  float4 sum_12__ptr[1];
  sum_9__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  sum_10__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  sum_11__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  sum_12__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  if (((bool)(((bool)(((bool)(begin0 <= v_7_)) && ((bool)(end0 > v_7_)))) && ((bool)(begin1 <= v_8_)))) && ((bool)(end1 > v_8_))) {
    int v_13_ = min((int)v_7_, (int)(size0 - 1));
    int v_14_ = min((int)(v_7_ + 1), (int)(size0 - 1));
    int v_15_ = min((int)(v_7_ + 2), (int)(size0 - 1));
    int v_16_ = min((int)(v_7_ + 3), (int)(size0 - 1));
    for (int k_17_ = 0; k_17_ < 8; ++k_17_) {
      int v_18_ = (k_17_ * 4);
      int v_19_ = ((v_13_ * 32) + v_18_);
      float4 v_21_ = ((__global float4*)a_)[(v_19_ >> 2)];
      int v_22_ = ((v_14_ * 32) + v_18_);
      float4 v_23_ = ((__global float4*)a_)[(v_22_ >> 2)];
      int v_24_ = ((v_15_ * 32) + v_18_);
      float4 v_25_ = ((__global float4*)a_)[(v_24_ >> 2)];
      int v_26_ = ((v_16_ * 32) + v_18_);
      float4 v_27_ = ((__global float4*)a_)[(v_26_ >> 2)];
      int v_28_ = (((v_8_ / 4) * 128) + ((v_18_ / 4) * 16));
      float4 v_30_ = ((__global float4*)packed_)[(v_28_ >> 2)];
      float4 v_31_ = ((__global float4*)packed_)[((v_28_ >> 2) + 1)];
      float4 v_32_ = ((__global float4*)packed_)[((v_28_ >> 2) + 2)];
      float4 v_33_ = ((__global float4*)packed_)[((v_28_ >> 2) + 3)];
      float v_34_ = (v_21_).s0;
      float4 v_35_ = ((float4)(v_34_, v_34_, v_34_, v_34_));
      sum_9__ptr[0] = ((v_35_ * v_30_) + sum_9__ptr[0]);
      float v_36_ = (v_23_).s0;
      float4 v_37_ = ((float4)(v_36_, v_36_, v_36_, v_36_));
      sum_10__ptr[0] = ((v_37_ * v_30_) + sum_10__ptr[0]);
      float v_38_ = (v_25_).s0;
      float4 v_39_ = ((float4)(v_38_, v_38_, v_38_, v_38_));
      sum_11__ptr[0] = ((v_39_ * v_30_) + sum_11__ptr[0]);
      float v_40_ = (v_27_).s0;
      float4 v_41_ = ((float4)(v_40_, v_40_, v_40_, v_40_));
      sum_12__ptr[0] = ((v_41_ * v_30_) + sum_12__ptr[0]);
      float v_42_ = (v_21_).s1;
      float4 v_43_ = ((float4)(v_42_, v_42_, v_42_, v_42_));
      sum_9__ptr[0] = ((v_43_ * v_31_) + sum_9__ptr[0]);
      float v_44_ = (v_23_).s1;
      float4 v_45_ = ((float4)(v_44_, v_44_, v_44_, v_44_));
      sum_10__ptr[0] = ((v_45_ * v_31_) + sum_10__ptr[0]);
      float v_46_ = (v_25_).s1;
      float4 v_47_ = ((float4)(v_46_, v_46_, v_46_, v_46_));
      sum_11__ptr[0] = ((v_47_ * v_31_) + sum_11__ptr[0]);
      float v_48_ = (v_27_).s1;
      float4 v_49_ = ((float4)(v_48_, v_48_, v_48_, v_48_));
      sum_12__ptr[0] = ((v_49_ * v_31_) + sum_12__ptr[0]);
      float v_50_ = (v_21_).s2;
      float4 v_51_ = ((float4)(v_50_, v_50_, v_50_, v_50_));
      sum_9__ptr[0] = ((v_51_ * v_32_) + sum_9__ptr[0]);
      float v_52_ = (v_23_).s2;
      float4 v_53_ = ((float4)(v_52_, v_52_, v_52_, v_52_));
      sum_10__ptr[0] = ((v_53_ * v_32_) + sum_10__ptr[0]);
      float v_54_ = (v_25_).s2;
      float4 v_55_ = ((float4)(v_54_, v_54_, v_54_, v_54_));
      sum_11__ptr[0] = ((v_55_ * v_32_) + sum_11__ptr[0]);
      float v_56_ = (v_27_).s2;
      float4 v_57_ = ((float4)(v_56_, v_56_, v_56_, v_56_));
      sum_12__ptr[0] = ((v_57_ * v_32_) + sum_12__ptr[0]);
      float v_58_ = (v_21_).s3;
      float4 v_59_ = ((float4)(v_58_, v_58_, v_58_, v_58_));
      sum_9__ptr[0] = ((v_59_ * v_33_) + sum_9__ptr[0]);
      float v_60_ = (v_23_).s3;
      float4 v_61_ = ((float4)(v_60_, v_60_, v_60_, v_60_));
      sum_10__ptr[0] = ((v_61_ * v_33_) + sum_10__ptr[0]);
      float v_62_ = (v_25_).s3;
      float4 v_63_ = ((float4)(v_62_, v_62_, v_62_, v_62_));
      sum_11__ptr[0] = ((v_63_ * v_33_) + sum_11__ptr[0]);
      float v_64_ = (v_27_).s3;
      float4 v_65_ = ((float4)(v_64_, v_64_, v_64_, v_64_));
      sum_12__ptr[0] = ((v_65_ * v_33_) + sum_12__ptr[0]);
    }
  }
  if (((bool)(((bool)(((bool)(begin0 <= v_7_)) && ((bool)(end0 > v_7_)))) && ((bool)(begin1 <= v_8_)))) && ((bool)(end1 > v_8_))) {
    float4 v_66_ = sum_9__ptr[0];
    float4 v_67_ = sum_10__ptr[0];
    float4 v_68_ = sum_11__ptr[0];
    float4 v_69_ = sum_12__ptr[0];
    if (((bool)(begin1 <= v_8_)) && ((bool)(end1 > v_8_))) {
      int v_70_ = min((int)(v_7_ - begin0), (int)((end0 - 1) - v_7_));
      int v_71_ = min((int)v_7_, (int)(size0 - 1));
      int v_72_ = ((v_71_ * 16) + v_8_);
      if (v_70_ >= 0) {
        ((__global float4*)output_)[(v_72_ >> 2)] = v_66_;
      }
      int v_74_ = (v_7_ + 1);
      int v_75_ = min((int)(v_74_ - begin0), (int)((end0 - 1) - v_74_));
      int v_76_ = min((int)v_74_, (int)(size0 - 1));
      int v_77_ = ((v_76_ * 16) + v_8_);
      if (v_75_ >= 0) {
        ((__global float4*)output_)[(v_77_ >> 2)] = v_67_;
      }
      int v_78_ = (v_7_ + 2);
      int v_79_ = min((int)(v_78_ - begin0), (int)((end0 - 1) - v_78_));
      int v_80_ = min((int)v_78_, (int)(size0 - 1));
      int v_81_ = ((v_80_ * 16) + v_8_);
      if (v_79_ >= 0) {
        ((__global float4*)output_)[(v_81_ >> 2)] = v_68_;
      }
      int v_82_ = (v_7_ + 3);
      int v_83_ = min((int)(v_82_ - begin0), (int)((end0 - 1) - v_82_));
      int v_84_ = min((int)v_82_, (int)(size0 - 1));
      int v_85_ = ((v_84_ * 16) + v_8_);
      if (v_83_ >= 0) {
        ((__global float4*)output_)[(v_85_ >> 2)] = v_69_;
      }
    }
  }
}

__attribute__((reqd_work_group_size(16, 1, 1)))
__kernel void small__1__unpacked(__global float* restrict a_, __global float* restrict b_, __global float* restrict output_, int begin0, int begin1, int end0, int end1, int size0) {
  int v_0_ = ((int)get_group_id(0) & 2147483647);
  int v_1_ = ((v_0_ + (begin0 / 16)) * 16);
  int v_2_ = ((int)get_local_id(0) & 15);
  int v_3_ = (v_2_ % 4);
  int v_4_ = (v_2_ / 4);
  int v_5_ = (v_4_ % 4);
  int v_6_ = (v_4_ / 4);
  int v_7_ = (v_1_ + (v_5_ * 4));
  int v_8_ = (v_3_ * 4);
  float4 sum_9__ptr[1];
  float4 sum_10__ptr[1];
  float4 sum_11__ptr[1];
  float4 sum_12__ptr[1];
  sum_9__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  sum_10__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  sum_11__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  sum_12__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  if (((bool)(((bool)(((bool)(begin0 <= v_7_)) && ((bool)(end0 > v_7_)))) && ((bool)(begin1 <= v_8_)))) && ((bool)(end1 > v_8_))) {
    int v_13_ = min((int)v_7_, (int)(size0 - 1));
    int v_14_ = min((int)(v_7_ + 1), (int)(size0 - 1));
    int v_15_ = min((int)(v_7_ + 2), (int)(size0 - 1));
    int v_16_ = min((int)(v_7_ + 3), (int)(size0 - 1));
    int v_17_ = min((int)v_8_, (int)12);
    for (int k_18_ = 0; k_18_ < 8; ++k_18_) {
      int v_19_ = (k_18_ * 4);
      int v_20_ = ((v_13_ * 32) + v_19_);
      float4 v_22_ = ((__global float4*)a_)[(v_20_ >> 2)];
      int v_23_ = ((v_14_ * 32) + v_19_);
      float4 v_24_ = ((__global float4*)a_)[(v_23_ >> 2)];
      int v_25_ = ((v_15_ * 32) + v_19_);
      float4 v_26_ = ((__global float4*)a_)[(v_25_ >> 2)];
      int v_27_ = ((v_16_ * 32) + v_19_);
      float4 v_28_ = ((__global float4*)a_)[(v_27_ >> 2)];
      int v_29_ = ((v_19_ * 16) + v_17_);
      float4 v_31_ = ((__global float4*)b_)[(v_29_ >> 2)];
      float4 v_32_ = ((__global float4*)b_)[((v_29_ >> 2) + 4)];
      float4 v_33_ = ((__global float4*)b_)[((v_29_ >> 2) + 8)];
      float4 v_34_ = ((__global float4*)b_)[((v_29_ >> 2) + 12)];
      float v_35_ = (v_22_).s0;
      float4 v_36_ = ((float4)(v_35_, v_35_, v_35_, v_35_));
      sum_9__ptr[0] = ((v_36_ * v_31_) + sum_9__ptr[0]);
      float v_37_ = (v_24_).s0;
      float4 v_38_ = ((float4)(v_37_, v_37_, v_37_, v_37_));
      sum_10__ptr[0] = ((v_38_ * v_31_) + sum_10__ptr[0]);
      float v_39_ = (v_26_).s0;
      float4 v_40_ = ((float4)(v_39_, v_39_, v_39_, v_39_));
      sum_11__ptr[0] = ((v_40_ * v_31_) + sum_11__ptr[0]);
      float v_41_ = (v_28_).s0;
      float4 v_42_ = ((float4)(v_41_, v_41_, v_41_, v_41_));
      sum_12__ptr[0] = ((v_42_ * v_31_) + sum_12__ptr[0]);
      float v_43_ = (v_22_).s1;
      float4 v_44_ = ((float4)(v_43_, v_43_, v_43_, v_43_));
      sum_9__ptr[0] = ((v_44_ * v_32_) + sum_9__ptr[0]);
      float v_45_ = (v_24_).s1;
      float4 v_46_ = ((float4)(v_45_, v_45_, v_45_, v_45_));
      sum_10__ptr[0] = ((v_46_ * v_32_) + sum_10__ptr[0]);
      float v_47_ = (v_26_).s1;
      float4 v_48_ = ((float4)(v_47_, v_47_, v_47_, v_47_));
      sum_11__ptr[0] = ((v_48_ * v_32_) + sum_11__ptr[0]);
      float v_49_ = (v_28_).s1;
      float4 v_50_ = ((float4)(v_49_, v_49_, v_49_, v_49_));
      sum_12__ptr[0] = ((v_50_ * v_32_) + sum_12__ptr[0]);
      float v_51_ = (v_22_).s2;
      float4 v_52_ = ((float4)(v_51_, v_51_, v_51_, v_51_));
      sum_9__ptr[0] = ((v_52_ * v_33_) + sum_9__ptr[0]);
      float v_53_ = (v_24_).s2;
      float4 v_54_ = ((float4)(v_53_, v_53_, v_53_, v_53_));
      sum_10__ptr[0] = ((v_54_ * v_33_) + sum_10__ptr[0]);
      float v_55_ = (v_26_).s2;
      float4 v_56_ = ((float4)(v_55_, v_55_, v_55_, v_55_));
      sum_11__ptr[0] = ((v_56_ * v_33_) + sum_11__ptr[0]);
      float v_57_ = (v_28_).s2;
      float4 v_58_ = ((float4)(v_57_, v_57_, v_57_, v_57_));
      sum_12__ptr[0] = ((v_58_ * v_33_) + sum_12__ptr[0]);
      float v_59_ = (v_22_).s3;
      float4 v_60_ = ((float4)(v_59_, v_59_, v_59_, v_59_));
      sum_9__ptr[0] = ((v_60_ * v_34_) + sum_9__ptr[0]);
      float v_61_ = (v_24_).s3;
      float4 v_62_ = ((float4)(v_61_, v_61_, v_61_, v_61_));
      sum_10__ptr[0] = ((v_62_ * v_34_) + sum_10__ptr[0]);
      float v_63_ = (v_26_).s3;
      float4 v_64_ = ((float4)(v_63_, v_63_, v_63_, v_63_));
      sum_11__ptr[0] = ((v_64_ * v_34_) + sum_11__ptr[0]);
      float v_65_ = (v_28_).s3;
      float4 v_66_ = ((float4)(v_65_, v_65_, v_65_, v_65_));
      sum_12__ptr[0] = ((v_66_ * v_34_) + sum_12__ptr[0]);
    }
  }
  if (((bool)(((bool)(((bool)(begin0 <= v_7_)) && ((bool)(end0 > v_7_)))) && ((bool)(begin1 <= v_8_)))) && ((bool)(end1 > v_8_))) {
    float4 v_67_ = sum_9__ptr[0];
    float4 v_68_ = sum_10__ptr[0];
    float4 v_69_ = sum_11__ptr[0];
    float4 v_70_ = sum_12__ptr[0];
    if (((bool)(begin1 <= v_8_)) && ((bool)(end1 > v_8_))) {
      int v_71_ = min((int)(v_7_ - begin0), (int)((end0 - 1) - v_7_));
      int v_72_ = min((int)v_7_, (int)(size0 - 1));
      int v_73_ = ((v_72_ * 16) + v_8_);
      if (v_71_ >= 0) {
        ((__global float4*)output_)[(v_73_ >> 2)] = v_67_;
      }
      int v_75_ = (v_7_ + 1);
      int v_76_ = min((int)(v_75_ - begin0), (int)((end0 - 1) - v_75_));
      int v_77_ = min((int)v_75_, (int)(size0 - 1));
      int v_78_ = ((v_77_ * 16) + v_8_);
      if (v_76_ >= 0) {
        ((__global float4*)output_)[(v_78_ >> 2)] = v_68_;
      }
      int v_79_ = (v_7_ + 2);
      int v_80_ = min((int)(v_79_ - begin0), (int)((end0 - 1) - v_79_));
      int v_81_ = min((int)v_79_, (int)(size0 - 1));
      int v_82_ = ((v_81_ * 16) + v_8_);
      if (v_80_ >= 0) {
        ((__global float4*)output_)[(v_82_ >> 2)] = v_69_;
      }
      int v_83_ = (v_7_ + 3);
      int v_84_ = min((int)(v_83_ - begin0), (int)((end0 - 1) - v_83_));
      int v_85_ = min((int)v_83_, (int)(size0 - 1));
      int v_86_ = ((v_85_ * 16) + v_8_);
      if (v_84_ >= 0) {
        ((__global float4*)output_)[(v_86_ >> 2)] = v_70_;
      }
    }
  }
}

