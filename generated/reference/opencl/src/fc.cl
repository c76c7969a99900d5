__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void small__2cdf55f9e6a8__pack(__global float* restrict b_, __global float* restrict packed_) {
  int group_ = (int)get_group_id(0);
  int v_0_ = ((int)get_local_id(0) & 63);
  int v_1_ = ((group_ * 64) + v_0_);
  int v_2_ = (v_1_ & 3);
  int v_3_ = (v_1_ >> 2);
  int v_4_ = (v_3_ & 3);
  int v_5_ = (v_3_ >> 2);
  if ((bool)1) {
    int v_6_ = (((v_5_ * 64) + (v_4_ * 16)) + (v_2_ * 4));
    __global float4* view1_ = ((__global float4*)((__global uint *)b_ + ((convert_uint(v_1_)) * (uint)4)));
    float4 v_8_ = view1_[0];
    int v_9_ = (((v_5_ * 64) + (v_4_ * 16)) + (v_2_ * 4));
    __global float4* view3_ = ((__global float4*)((__global uint *)packed_ + ((convert_uint(v_1_)) * (uint)4)));
    view3_[0] = v_8_;
  }
}

__attribute__((reqd_work_group_size(16, 1, 1)))
__kernel void small__2cdf55f9e6a8__run_few(__global float* restrict a_, __global float* restrict packed_, __global float* restrict output_, int begin0, int begin1, int end0, int end1, int size0) {
  __local float4 shared_23__ptr[16];
  int group_ = (int)get_group_id(0);
  int v_0_ = group_;
  int v_1_ = (v_0_ + begin0);
  int v_2_ = ((int)get_local_id(0) & 15);
  int v_3_ = (v_2_ & 3);
  int v_4_ = (v_2_ >> 2);
  int v_5_ = (v_3_ * 4);
  float4 sum_6__ptr[1];
  sum_6__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  if (((bool)(((bool)(((bool)(begin0 <= v_1_)) && ((bool)(v_1_ < end0)))) && ((bool)(begin1 <= v_5_)))) && ((bool)(v_5_ < end1))) {
    int v_7_ = min((int)v_1_, (int)(size0 - 1));
    uint offset0__ptr[1];
    offset0__ptr[0] = (((convert_uint((v_2_ >> 2))) * (uint)4) + ((convert_uint(v_7_)) * (uint)32));
    uint offset3__ptr[1];
    offset3__ptr[0] = (((convert_uint((v_2_ >> 2))) * (uint)64) + ((convert_uint((v_2_ & 3))) * (uint)4));
    for (int k_8_ = 0; k_8_ < (2 + ((int)get_num_groups(1) - 1)); ++k_8_) {
      int v_9_ = (((k_8_ * 4) + v_4_) * 4);
      int v_10_ = ((v_7_ * 32) + v_9_);
      __global float4* view2_ = ((__global float4*)((__global uint *)a_ + offset0__ptr[0]));
      float4 v_12_ = view2_[0];
      float v_13_ = (v_12_).s0;
      int v_14_ = ((0 * 512) + (((v_9_ >> 2) * 64) + ((v_5_ >> 2) * 4)));
      __global float4* view5_ = ((__global float4*)((__global uint *)packed_ + offset3__ptr[0]));
      float4 v_16_ = view5_[0];
      sum_6__ptr[0] = ((((float4)(v_13_, v_13_, v_13_, v_13_)) * v_16_) + sum_6__ptr[0]);
      float v_17_ = (v_12_).s1;
      float4 v_18_ = view5_[4];
      sum_6__ptr[0] = ((((float4)(v_17_, v_17_, v_17_, v_17_)) * v_18_) + sum_6__ptr[0]);
      float v_19_ = (v_12_).s2;
      float4 v_20_ = view5_[8];
      sum_6__ptr[0] = ((((float4)(v_19_, v_19_, v_19_, v_19_)) * v_20_) + sum_6__ptr[0]);
      float v_21_ = (v_12_).s3;
      float4 v_22_ = view5_[12];
      sum_6__ptr[0] = ((((float4)(v_21_, v_21_, v_21_, v_21_)) * v_22_) + sum_6__ptr[0]);
      offset0__ptr[0] = (offset0__ptr[0] + (uint)16);
      offset3__ptr[0] = (offset3__ptr[0] + (uint)256);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  float4 v_24_ = sum_6__ptr[0];
  shared_23__ptr[((v_4_ * 4) + v_3_)] = v_24_;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (v_4_ < 1) {
    float4 v_25_ = shared_23__ptr[((v_4_ * 4) + v_3_)];
    sum_6__ptr[0] = v_25_;
    for (int slice_26_ = 1; slice_26_ < ((int)get_num_groups(1) + 3); ++slice_26_) {
      float4 v_27_ = sum_6__ptr[0];
      float4 v_28_ = shared_23__ptr[(((slice_26_ + v_4_) * 4) + v_3_)];
      sum_6__ptr[0] = (v_27_ + v_28_);
    }
  }
  if (((bool)(((bool)(((bool)(((bool)(begin0 <= v_1_)) && ((bool)(v_1_ < end0)))) && ((bool)(begin1 <= v_5_)))) && ((bool)(v_5_ < end1)))) && ((bool)(v_4_ < 1))) {
    float4 v_29_ = sum_6__ptr[0];
    if (((bool)(begin1 <= v_5_)) && ((bool)(v_5_ < end1))) {
      int v_30_ = min((int)v_1_, (int)(size0 - 1));
      int v_31_ = ((end0 - 1) - v_1_);
      int v_32_ = ((v_30_ * 16) + v_5_);
      __global float4* view7_ = ((__global float4*)((__global uint *)output_ + (((convert_uint(v_30_)) * (uint)16) + (convert_uint(v_5_)))));
      if (0 <= v_31_) {
        view7_[0] = v_29_;
      }
    }
  }
}

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void small__2cdf55f9e6a8__run(__global float* restrict a_, __global float* restrict packed_, __global float* restrict output_, int begin0, int begin1, int end0, int end1, int size0) {
  __local float4 shared_32__ptr[128];
  int group_ = (int)get_group_id(0);
  int v_0_ = group_;
  int v_1_ = ((v_0_ + (begin0 >> 3)) * 8);
  int v_2_ = ((int)get_local_id(0) & 63);
  int v_3_ = (v_2_ & 3);
  int v_4_ = (v_2_ >> 2);
  int v_5_ = (v_4_ & 3);
  int v_6_ = (v_4_ >> 2);
  int v_7_ = (v_1_ + (v_5_ * 2));
  int v_8_ = (v_3_ * 4);
  float4 sum_9__ptr[1];
  sum_9__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  float4 sum_10__ptr[1];
  sum_10__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  if (((bool)(((bool)(((bool)(begin0 <= v_7_)) && ((bool)(v_7_ < end0)))) && ((bool)(begin1 <= v_8_)))) && ((bool)(v_8_ < end1))) {
    int v_11_ = min((int)v_7_, (int)(size0 - 2));
    uint offset0__ptr[1];
    offset0__ptr[0] = (((convert_uint((v_4_ >> 2))) * (uint)4) + ((convert_uint(v_11_)) * (uint)32));
    uint offset3__ptr[1];
    offset3__ptr[0] = (((convert_uint((v_4_ >> 2))) * (uint)64) + ((convert_uint((v_2_ & 3))) * (uint)4));
    for (int k_12_ = 0; k_12_ < (2 + ((int)get_num_groups(1) - 1)); ++k_12_) {
      int v_13_ = (((k_12_ * 4) + v_6_) * 4);
      int v_14_ = ((v_11_ * 32) + v_13_);
      __global float4* view2_ = ((__global float4*)((__global uint *)a_ + offset0__ptr[0]));
      float4 v_16_ = view2_[0];
      float v_17_ = (v_16_).s0;
      int v_18_ = ((0 * 512) + (((v_13_ >> 2) * 64) + ((v_8_ >> 2) * 4)));
      __global float4* view5_ = ((__global float4*)((__global uint *)packed_ + offset3__ptr[0]));
      float4 v_20_ = view5_[0];
      sum_9__ptr[0] = ((((float4)(v_17_, v_17_, v_17_, v_17_)) * v_20_) + sum_9__ptr[0]);
      __global float4* view6_ = ((__global float4*)((__global uint *)a_ + (convert_int(offset0__ptr[0]))));
      float4 v_21_ = view6_[8];
      float v_22_ = (v_21_).s0;
      sum_10__ptr[0] = ((((float4)(v_22_, v_22_, v_22_, v_22_)) * v_20_) + sum_10__ptr[0]);
      float v_23_ = (v_16_).s1;
      float4 v_24_ = view5_[4];
      sum_9__ptr[0] = ((((float4)(v_23_, v_23_, v_23_, v_23_)) * v_24_) + sum_9__ptr[0]);
      float v_25_ = (v_21_).s1;
      sum_10__ptr[0] = ((((float4)(v_25_, v_25_, v_25_, v_25_)) * v_24_) + sum_10__ptr[0]);
      float v_26_ = (v_16_).s2;
      float4 v_27_ = view5_[8];
      sum_9__ptr[0] = ((((float4)(v_26_, v_26_, v_26_, v_26_)) * v_27_) + sum_9__ptr[0]);
      float v_28_ = (v_21_).s2;
      sum_10__ptr[0] = ((((float4)(v_28_, v_28_, v_28_, v_28_)) * v_27_) + sum_10__ptr[0]);
      float v_29_ = (v_16_).s3;
      float4 v_30_ = view5_[12];
      sum_9__ptr[0] = ((((float4)(v_29_, v_29_, v_29_, v_29_)) * v_30_) + sum_9__ptr[0]);
      float v_31_ = (v_21_).s3;
      sum_10__ptr[0] = ((((float4)(v_31_, v_31_, v_31_, v_31_)) * v_30_) + sum_10__ptr[0]);
      offset0__ptr[0] = (offset0__ptr[0] + (uint)16);
      offset3__ptr[0] = (offset3__ptr[0] + (uint)256);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  float4 v_33_ = sum_9__ptr[0];
  shared_32__ptr[((v_6_ * 16) + ((v_5_ * 4) + v_3_))] = v_33_;
  float4 v_34_ = sum_10__ptr[0];
  shared_32__ptr[(((v_6_ * 16) + ((v_5_ * 4) + v_3_)) + 64)] = v_34_;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (v_6_ < 1) {
    float4 v_35_ = shared_32__ptr[((v_6_ * 16) + ((v_5_ * 4) + v_3_))];
    sum_9__ptr[0] = v_35_;
    float4 v_36_ = shared_32__ptr[(((v_6_ * 16) + ((v_5_ * 4) + v_3_)) + 64)];
    sum_10__ptr[0] = v_36_;
    for (int slice_37_ = 1; slice_37_ < ((int)get_num_groups(1) + 3); ++slice_37_) {
      float4 v_38_ = sum_9__ptr[0];
      float4 v_39_ = shared_32__ptr[(((slice_37_ + v_6_) * 16) + ((v_5_ * 4) + v_3_))];
      sum_9__ptr[0] = (v_38_ + v_39_);
      float4 v_40_ = sum_10__ptr[0];
      float4 v_41_ = shared_32__ptr[((((slice_37_ + v_6_) * 16) + ((v_5_ * 4) + v_3_)) + 64)];
      sum_10__ptr[0] = (v_40_ + v_41_);
    }
  }
  if (((bool)(((bool)(((bool)(((bool)(begin0 <= v_7_)) && ((bool)(v_7_ < end0)))) && ((bool)(begin1 <= v_8_)))) && ((bool)(v_8_ < end1)))) && ((bool)(v_6_ < 1))) {
    float4 v_42_ = sum_9__ptr[0];
    float4 v_43_ = sum_10__ptr[0];
    if (((bool)(begin1 <= v_8_)) && ((bool)(v_8_ < end1))) {
      int v_44_ = min((int)v_7_, (int)(size0 - 2));
      int v_45_ = (v_44_ - v_7_);
      int v_46_ = ((v_44_ * 16) + v_8_);
      __global float4* view8_ = ((__global float4*)((__global uint *)output_ + (((convert_uint(v_44_)) * (uint)16) + (convert_uint(v_8_)))));
      if (0 <= v_45_) {
        view8_[0] = v_42_;
      }
      int v_48_ = (v_7_ + 1);
      int v_49_ = (min((int)v_7_, (int)(size0 - 2)) + 1);
      int v_50_ = (v_49_ - v_7_);
      int v_51_ = ((v_49_ * 16) + v_8_);
      __global float4* view9_ = ((__global float4*)((__global uint *)output_ + (convert_int((((convert_uint(min((int)v_7_, (int)(size0 - 2)))) * (uint)16) + (convert_uint(v_8_)))))));
      if (0 <= v_50_) {
        view9_[4] = v_43_;
      }
    }
  }
}

__attribute__((reqd_work_group_size(16, 1, 1)))
__kernel void small__2cdf55f9e6a8__unpacked_few(__global float* restrict a_, __global float* restrict b_, __global float* restrict output_, int begin0, int begin1, int end0, int end1, int size0) {
  __local float4 shared_23__ptr[16];
  int group_ = (int)get_group_id(0);
  int v_0_ = group_;
  int v_1_ = (v_0_ + begin0);
  int v_2_ = ((int)get_local_id(0) & 15);
  int v_3_ = (v_2_ & 3);
  int v_4_ = (v_2_ >> 2);
  int v_5_ = (v_3_ * 4);
  float4 sum_6__ptr[1];
  sum_6__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  if (((bool)(((bool)(((bool)(begin0 <= v_1_)) && ((bool)(v_1_ < end0)))) && ((bool)(begin1 <= v_5_)))) && ((bool)(v_5_ < end1))) {
    int v_7_ = min((int)v_1_, (int)(size0 - 1));
    uint offset0__ptr[1];
    offset0__ptr[0] = (((convert_uint((v_2_ >> 2))) * (uint)4) + ((convert_uint(v_7_)) * (uint)32));
    uint offset3__ptr[1];
    offset3__ptr[0] = (((convert_uint((v_2_ >> 2))) * (uint)64) + ((convert_uint((v_2_ & 3))) * (uint)4));
    for (int k_8_ = 0; k_8_ < (2 + ((int)get_num_groups(1) - 1)); ++k_8_) {
      int v_9_ = (((k_8_ * 4) + v_4_) * 4);
      int v_10_ = ((v_7_ * 32) + v_9_);
      __global float4* view2_ = ((__global float4*)((__global uint *)a_ + offset0__ptr[0]));
      float4 v_12_ = view2_[0];
      float v_13_ = (v_12_).s0;
      int v_14_ = ((v_9_ * 16) + v_5_);
      __global float4* view5_ = ((__global float4*)((__global uint *)b_ + offset3__ptr[0]));
      float4 v_16_ = view5_[0];
      sum_6__ptr[0] = ((((float4)(v_13_, v_13_, v_13_, v_13_)) * v_16_) + sum_6__ptr[0]);
      float v_17_ = (v_12_).s1;
      float4 v_18_ = view5_[4];
      sum_6__ptr[0] = ((((float4)(v_17_, v_17_, v_17_, v_17_)) * v_18_) + sum_6__ptr[0]);
      float v_19_ = (v_12_).s2;
      float4 v_20_ = view5_[8];
      sum_6__ptr[0] = ((((float4)(v_19_, v_19_, v_19_, v_19_)) * v_20_) + sum_6__ptr[0]);
      float v_21_ = (v_12_).s3;
      float4 v_22_ = view5_[12];
      sum_6__ptr[0] = ((((float4)(v_21_, v_21_, v_21_, v_21_)) * v_22_) + sum_6__ptr[0]);
      offset0__ptr[0] = (offset0__ptr[0] + (uint)16);
      offset3__ptr[0] = (offset3__ptr[0] + (uint)256);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  float4 v_24_ = sum_6__ptr[0];
  shared_23__ptr[((v_4_ * 4) + v_3_)] = v_24_;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (v_4_ < 1) {
    float4 v_25_ = shared_23__ptr[((v_4_ * 4) + v_3_)];
    sum_6__ptr[0] = v_25_;
    for (int slice_26_ = 1; slice_26_ < ((int)get_num_groups(1) + 3); ++slice_26_) {
      float4 v_27_ = sum_6__ptr[0];
      float4 v_28_ = shared_23__ptr[(((slice_26_ + v_4_) * 4) + v_3_)];
      sum_6__ptr[0] = (v_27_ + v_28_);
    }
  }
  if (((bool)(((bool)(((bool)(((bool)(begin0 <= v_1_)) && ((bool)(v_1_ < end0)))) && ((bool)(begin1 <= v_5_)))) && ((bool)(v_5_ < end1)))) && ((bool)(v_4_ < 1))) {
    float4 v_29_ = sum_6__ptr[0];
    if (((bool)(begin1 <= v_5_)) && ((bool)(v_5_ < end1))) {
      int v_30_ = min((int)v_1_, (int)(size0 - 1));
      int v_31_ = ((end0 - 1) - v_1_);
      int v_32_ = ((v_30_ * 16) + v_5_);
      __global float4* view7_ = ((__global float4*)((__global uint *)output_ + (((convert_uint(v_30_)) * (uint)16) + (convert_uint(v_5_)))));
      if (0 <= v_31_) {
        view7_[0] = v_29_;
      }
    }
  }
}

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void small__2cdf55f9e6a8__unpacked(__global float* restrict a_, __global float* restrict b_, __global float* restrict output_, int begin0, int begin1, int end0, int end1, int size0) {
  __local float4 shared_32__ptr[128];
  int group_ = (int)get_group_id(0);
  int v_0_ = group_;
  int v_1_ = ((v_0_ + (begin0 >> 3)) * 8);
  int v_2_ = ((int)get_local_id(0) & 63);
  int v_3_ = (v_2_ & 3);
  int v_4_ = (v_2_ >> 2);
  int v_5_ = (v_4_ & 3);
  int v_6_ = (v_4_ >> 2);
  int v_7_ = (v_1_ + (v_5_ * 2));
  int v_8_ = (v_3_ * 4);
  float4 sum_9__ptr[1];
  sum_9__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  float4 sum_10__ptr[1];
  sum_10__ptr[0] = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
  if (((bool)(((bool)(((bool)(begin0 <= v_7_)) && ((bool)(v_7_ < end0)))) && ((bool)(begin1 <= v_8_)))) && ((bool)(v_8_ < end1))) {
    int v_11_ = min((int)v_7_, (int)(size0 - 2));
    uint offset0__ptr[1];
    offset0__ptr[0] = (((convert_uint((v_4_ >> 2))) * (uint)4) + ((convert_uint(v_11_)) * (uint)32));
    uint offset3__ptr[1];
    offset3__ptr[0] = (((convert_uint((v_4_ >> 2))) * (uint)64) + ((convert_uint((v_2_ & 3))) * (uint)4));
    for (int k_12_ = 0; k_12_ < (2 + ((int)get_num_groups(1) - 1)); ++k_12_) {
      int v_13_ = (((k_12_ * 4) + v_6_) * 4);
      int v_14_ = ((v_11_ * 32) + v_13_);
      __global float4* view2_ = ((__global float4*)((__global uint *)a_ + offset0__ptr[0]));
      float4 v_16_ = view2_[0];
      float v_17_ = (v_16_).s0;
      int v_18_ = ((v_13_ * 16) + v_8_);
      __global float4* view5_ = ((__global float4*)((__global uint *)b_ + offset3__ptr[0]));
      float4 v_20_ = view5_[0];
      sum_9__ptr[0] = ((((float4)(v_17_, v_17_, v_17_, v_17_)) * v_20_) + sum_9__ptr[0]);
      __global float4* view6_ = ((__global float4*)((__global uint *)a_ + (convert_int(offset0__ptr[0]))));
      float4 v_21_ = view6_[8];
      float v_22_ = (v_21_).s0;
      sum_10__ptr[0] = ((((float4)(v_22_, v_22_, v_22_, v_22_)) * v_20_) + sum_10__ptr[0]);
      float v_23_ = (v_16_).s1;
      float4 v_24_ = view5_[4];
      sum_9__ptr[0] = ((((float4)(v_23_, v_23_, v_23_, v_23_)) * v_24_) + sum_9__ptr[0]);
      float v_25_ = (v_21_).s1;
      sum_10__ptr[0] = ((((float4)(v_25_, v_25_, v_25_, v_25_)) * v_24_) + sum_10__ptr[0]);
      float v_26_ = (v_16_).s2;
      float4 v_27_ = view5_[8];
      sum_9__ptr[0] = ((((float4)(v_26_, v_26_, v_26_, v_26_)) * v_27_) + sum_9__ptr[0]);
      float v_28_ = (v_21_).s2;
      sum_10__ptr[0] = ((((float4)(v_28_, v_28_, v_28_, v_28_)) * v_27_) + sum_10__ptr[0]);
      float v_29_ = (v_16_).s3;
      float4 v_30_ = view5_[12];
      sum_9__ptr[0] = ((((float4)(v_29_, v_29_, v_29_, v_29_)) * v_30_) + sum_9__ptr[0]);
      float v_31_ = (v_21_).s3;
      sum_10__ptr[0] = ((((float4)(v_31_, v_31_, v_31_, v_31_)) * v_30_) + sum_10__ptr[0]);
      offset0__ptr[0] = (offset0__ptr[0] + (uint)16);
      offset3__ptr[0] = (offset3__ptr[0] + (uint)256);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  float4 v_33_ = sum_9__ptr[0];
  shared_32__ptr[((v_6_ * 16) + ((v_5_ * 4) + v_3_))] = v_33_;
  float4 v_34_ = sum_10__ptr[0];
  shared_32__ptr[(((v_6_ * 16) + ((v_5_ * 4) + v_3_)) + 64)] = v_34_;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (v_6_ < 1) {
    float4 v_35_ = shared_32__ptr[((v_6_ * 16) + ((v_5_ * 4) + v_3_))];
    sum_9__ptr[0] = v_35_;
    float4 v_36_ = shared_32__ptr[(((v_6_ * 16) + ((v_5_ * 4) + v_3_)) + 64)];
    sum_10__ptr[0] = v_36_;
    for (int slice_37_ = 1; slice_37_ < ((int)get_num_groups(1) + 3); ++slice_37_) {
      float4 v_38_ = sum_9__ptr[0];
      float4 v_39_ = shared_32__ptr[(((slice_37_ + v_6_) * 16) + ((v_5_ * 4) + v_3_))];
      sum_9__ptr[0] = (v_38_ + v_39_);
      float4 v_40_ = sum_10__ptr[0];
      float4 v_41_ = shared_32__ptr[((((slice_37_ + v_6_) * 16) + ((v_5_ * 4) + v_3_)) + 64)];
      sum_10__ptr[0] = (v_40_ + v_41_);
    }
  }
  if (((bool)(((bool)(((bool)(((bool)(begin0 <= v_7_)) && ((bool)(v_7_ < end0)))) && ((bool)(begin1 <= v_8_)))) && ((bool)(v_8_ < end1)))) && ((bool)(v_6_ < 1))) {
    float4 v_42_ = sum_9__ptr[0];
    float4 v_43_ = sum_10__ptr[0];
    if (((bool)(begin1 <= v_8_)) && ((bool)(v_8_ < end1))) {
      int v_44_ = min((int)v_7_, (int)(size0 - 2));
      int v_45_ = (v_44_ - v_7_);
      int v_46_ = ((v_44_ * 16) + v_8_);
      __global float4* view8_ = ((__global float4*)((__global uint *)output_ + (((convert_uint(v_44_)) * (uint)16) + (convert_uint(v_8_)))));
      if (0 <= v_45_) {
        view8_[0] = v_42_;
      }
      int v_48_ = (v_7_ + 1);
      int v_49_ = (min((int)v_7_, (int)(size0 - 2)) + 1);
      int v_50_ = (v_49_ - v_7_);
      int v_51_ = ((v_49_ * 16) + v_8_);
      __global float4* view9_ = ((__global float4*)((__global uint *)output_ + (convert_int((((convert_uint(min((int)v_7_, (int)(size0 - 2)))) * (uint)16) + (convert_uint(v_8_)))))));
      if (0 <= v_50_) {
        view9_[4] = v_43_;
      }
    }
  }
}

